#pragma once

#include <cstddef>
#include <filesystem>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "base/workers.h"
#include "chat/request.h"
#include "insight/diagnosis.h"
#include "insight/ledger.h"
#include "server/metrics.h"

namespace reprise {

struct ObserverOptions {
  /// With 0, the ledger is a small one in memory.
  size_t ledger_bytes = size_t{512} << 20U;
  insight::Prices prices;
};

std::filesystem::path ledger_path(const std::filesystem::path& cache_folder);

/// A request that has ended, in any way.
struct Ended {
  std::string tenant;
  std::string space;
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
  size_t disk_tokens = 0;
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

/// Explains, logs and counts each request. That is done on a thread of its own, after the reply has
/// left. Safe to use from any thread.
class Observer {
 public:
  Observer(const std::filesystem::path& cache_folder, ObserverOptions options);

  void observe(Ended ended);

  Comparison compare(const std::string& space, const Prompt& prompt, TokenSpan tokens,
                     const std::string& earlier_id);

  /// These first wait for the requests that have ended so far.
  insight::Ledger& ledger();
  Metrics& metrics();

 private:
  void catch_up();
  void process(Ended& ended);
  insight::Diagnosis diagnose(Ended& ended);
  void estimate_time_saved(Ended& ended);

  insight::Prices prices_;
  std::unique_ptr<insight::Ledger> ledger_;
  Metrics metrics_;
  std::mutex diagnoser_mutex_;
  insight::Diagnoser diagnoser_;
  // Of recent prefills.
  double prefill_ms_ = 0;
  double prefill_tokens_ = 0;
  Workers worker_{1};
};

}  // namespace reprise
