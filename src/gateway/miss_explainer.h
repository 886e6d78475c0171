// Explains requests that another server has answered: those of a gateway, and those in a log.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <unordered_set>

#include "insight/diagnosis.h"
#include "insight/provider_cache.h"
#include "insight/record.h"
#include "protocol/api.h"
#include "protocol/reported_usage.h"

namespace reprise {

/// The provider whose rules are the likeliest for a request.
std::string likely_provider(Api api, const std::string& model);

/// The tokens of a text whose tokenizer is unknown, at four bytes each.
size_t estimated_tokens(size_t bytes);

/// A request that another server has answered.
struct CompletedRequest {
  std::string id;
  Api api = Api::kChat;
  std::string model;
  Json body;
  std::optional<ReportedUsage> reported;
  std::string provider;
  /// Only requests of one account share a cache.
  std::string account;
  /// In Unix milliseconds: when the request was sent, and when its reply began.
  std::optional<int64_t> started_ms;
  int64_t answered_ms = 0;
  /// The prompt ends with volatile values.
  bool has_volatile_suffix = false;
  /// No later record quotes the request if this is unlisted.
  Owner owner = Owner::kListed;
};

/// Says what a provider's cache should have held of each request, and why it missed. Use it from
/// one thread at a time.
class MissExplainer {
 public:
  /// Earlier requests are remembered in `most_bytes`.
  MissExplainer(insight::Prices prices, size_t most_bytes)
      : prices_(std::move(prices)), diagnoser_(most_bytes) {}

  /// Returns `record` with the request's usage, miss and costs. Counts that were not reported are
  /// estimates. Throws RequestError if the body has no prompt.
  insight::Record explain(CompletedRequest completed, insight::Record record = {});

  void forget(const std::unordered_set<std::string>& ids) { diagnoser_.forget(ids); }
  const insight::Prices& prices() const { return prices_; }

 private:
  insight::Prices prices_;
  insight::Diagnoser diagnoser_;
  insight::ProviderCache cache_;
  bool has_usage_ = false;
};

}  // namespace reprise
