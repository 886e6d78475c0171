#pragma once

#include <string>

#include "gateway/miss_explainer.h"
#include "gateway/optimizer.h"

namespace reprise {

/// `explain --provider`: what a log would cost under a provider's rules, as it was sent and as a
/// gateway with `--optimize` would send it.
class Repricing {
 public:
  /// `prices` must outlive it.
  Repricing(std::string provider, const insight::Prices& prices);

  /// Gives the request this provider, a model that has a price, and its usage as sent.
  void take(CompletedRequest& request);

  bool has_bill() const { return as_sent_.usage.prompt_tokens > 0; }
  Json json() const;
  std::string text() const;

 private:
  struct Bill {
    insight::ProviderCache cache;
    Usage usage;
    std::optional<double> cost;
  };

  Usage charge(Bill& bill, const CompletedRequest& request, const Json& body, const Usage& counts);

  std::string provider_;
  const insight::Prices& prices_;
  Optimizer optimizer_;
  Bill as_sent_;
  Bill optimized_;
  bool has_stand_in_ = false;
};

}  // namespace reprise
