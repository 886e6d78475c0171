#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "chat/request.h"
#include "insight/diagnosis.h"
#include "telemetry/history_file.h"
#include "telemetry/telemetry.h"

namespace reprise {

/// What one run of a local model has left in the cache, from which a miss is explained.
struct PromptTrace {
  std::shared_ptr<const Request> request;
  std::string cache_namespace;
  Tokens prompt;
  Tokens computed_reply;
  /// Set if the reply is whole, and so can be a conversation's next message.
  std::optional<Message> reply;
  /// Without their `tokens`, which take too long to join while the reply waits.
  insight::CacheFacts facts;
  /// Set if the prompt ends with volatile values.
  std::function<Tokens(const Prompt&)> tokenize;

  /// The prompt, then the computed reply.
  Tokens tokens() const;
  /// How long work on this trace should wait, since it takes a core that the reply needs first.
  std::chrono::milliseconds delay() const;
};

/// Adds to a served model's stats why a request has missed the cache, and what the cache has saved.
/// Safe to use from any thread.
class LocalTelemetry {
 public:
  /// `telemetry` must outlive this. Diagnosis goes on from `history`, and is saved there.
  LocalTelemetry(Telemetry& telemetry, std::optional<HistoryFile> history);
  LocalTelemetry(const LocalTelemetry&) = delete;
  LocalTelemetry& operator=(const LocalTelemetry&) = delete;
  ~LocalTelemetry();

  /// Returns at once. `rounds` has each round's trace, or null for one that cannot be diagnosed.
  void report(RequestStats stats, std::vector<std::shared_ptr<const PromptTrace>> rounds);

  /// Says how a prompt differs from that of an earlier request.
  Comparison compare(const std::string& cache_namespace, const Prompt& prompt, TokenSpan tokens,
                     const std::string& earlier_id);

  /// No later record quotes these owners' requests, not even those that are still running.
  void forget(std::span<const Owner> owners);
  std::vector<Owner> deletable_owners();

 private:
  bool may_quote(Owner owner);
  insight::Diagnosis diagnose(const insight::Record& record, const PromptTrace& trace);
  void estimate_time_saved(RequestStats& stats);
  void save_history(bool only_if_due);

  Telemetry& telemetry_;
  std::optional<HistoryFile> history_;  // For telemetry's thread.
  std::mutex diagnoser_mutex_;
  insight::Diagnoser diagnoser_{size_t{64} << 20U};
  ErasedOwners erased_;  // Under that mutex too.
  // Fading sums over recent prefills, which only telemetry's thread uses.
  double prefill_ms_ = 0;
  double prefill_tokens_ = 0;
};

}  // namespace reprise
