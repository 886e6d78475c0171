#pragma once

#include <cstddef>
#include <filesystem>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "chat/request.h"
#include "insight/diagnosis.h"
#include "telemetry/journal.h"

namespace reprise {

struct TelemetryOptions {
  /// With 0, the ledger is a small one in memory.
  size_t ledger_bytes = size_t{512} << 20U;
  insight::Prices prices;
  /// The file for a `RequestRecorder`.
  std::string record;
};

/// A request that has ended, in any way.
struct Ended {
  std::string tenant;
  std::string cache_namespace;
  std::shared_ptr<const Request> request;
  std::optional<Message> reply;
  /// With all but what a diagnosis and the prices add.
  insight::Record record;
  /// None if it cannot be diagnosed.
  std::optional<insight::CacheFacts> facts;
  /// What was computed of the reply, which the facts' tokens still lack.
  Tokens sampled;
  /// If set, is called with the reply and all those tokens.
  std::function<void(const Message&, const Tokens&)> look_ahead;
  /// Is set if the prompt ends with volatile values.
  std::function<Tokens(const Prompt&)> tokenize;

  size_t computed_tokens = 0;
  /// Where the record's cached tokens came from.
  std::vector<TierTokens> tiers;
  double prefill_ms = 0;
  double total_ms = 0;
  /// For its line in the log.
  std::string measures;
  const char* ending = "";
  std::string error;
  /// The rounds after this one, in which the model went on from the server's own tools. The record
  /// and the counts above are of them all.
  std::vector<Ended> rounds;

  void add_round(Ended next);
};

/// Explains each of a local model's requests, for its journal. Safe to use from any thread.
class LocalTelemetry {
 public:
  LocalTelemetry(const std::filesystem::path& cache_folder, TelemetryOptions options,
                 remote::Valkey* valkey);

  void observe(Ended ended);

  Comparison compare(const std::string& cache_namespace, const Prompt& prompt, TokenSpan tokens,
                     const std::string& earlier_id);

  /// No later record quotes these owners' requests, not even those that are still running.
  void forget(std::span<const Owner> owners);
  Journal& journal() { return journal_; }

 private:
  void process(Ended& ended);
  bool may_quote(Owner owner);
  insight::Diagnosis diagnose(Ended& ended);
  void estimate_time_saved(Ended& ended);

  insight::Prices prices_;
  std::mutex diagnoser_mutex_;
  insight::Diagnoser diagnoser_;
  ErasedOwners erased_;  // Under that mutex too.
  // Of recent prefills.
  double prefill_ms_ = 0;
  double prefill_tokens_ = 0;
  Journal journal_;  // Last, since its thread uses the others.
};

}  // namespace reprise
