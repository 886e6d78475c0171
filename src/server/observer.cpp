#include "server/observer.h"

#include <spdlog/spdlog.h>

#include <exception>
#include <future>
#include <thread>
#include <utility>

#include "base/clock.h"
#include "server/access.h"

namespace reprise {
namespace {

std::unique_ptr<insight::Ledger> ledger_in(const std::filesystem::path& cache_folder,
                                           size_t bytes) {
  constexpr size_t kBytesInMemory = size_t{16} << 20U;
  try {
    if (bytes > 0) return std::make_unique<insight::Ledger>(ledger_path(cache_folder), bytes);
  } catch (const std::exception& error) {
    spdlog::warn("ledger: it is kept in memory, because {}", error.what());
  }
  return std::make_unique<insight::Ledger>("", kBytesInMemory);
}

void log_request(const Ended& ended) {
  std::string line = ended.record.id + " " + ended.measures;
  if (const std::optional<Miss>& miss = ended.record.miss)
    line += fmt::format(" miss={} at={}:{} lost={}", reason_name(miss->reason), miss->path,
                        miss->offset, miss->lost_tokens);
  if (ended.error.empty()) {
    spdlog::info("{} end={}", line, ended.ending);
  } else {
    spdlog::error("{} end={}: {}", line, ended.ending, ended.error);
  }
}

}  // namespace

std::filesystem::path ledger_path(const std::filesystem::path& cache_folder) {
  return cache_folder / "ledger" / "ledger.db";
}

void Ended::add_round(Ended next) {
  look_ahead = nullptr;
  if (!rounds.empty()) rounds.back().look_ahead = nullptr;
  record.usage.add_round(next.record.usage);
  computed_tokens += next.computed_tokens;
  prefill_ms += next.prefill_ms;
  total_ms = next.total_ms;
  measures += " then " + next.measures;
  ending = next.ending;
  error = next.error;
  rounds.push_back(std::move(next));
}

Observer::Observer(const std::filesystem::path& cache_folder, ObserverOptions options)
    : prices_(std::move(options.prices)),
      ledger_(ledger_in(cache_folder, options.ledger_bytes)),
      diagnoser_(size_t{64} << 20U) {}

void Observer::observe(Ended ended) {
  // Each holds its whole request, so they must not pile up.
  constexpr size_t kLongestQueue = 64;
  if (worker_.backlog() >= kLongestQueue) catch_up();
  // A long prompt takes a core for a moment, which its reply needs first.
  constexpr size_t kLong = 8192;
  const auto due =
      Clock::now() + std::chrono::milliseconds(ended.record.usage.prompt_tokens > kLong ? 5 : 1);
  worker_.post([this, due, own = std::move(ended)]() mutable {
    std::this_thread::sleep_until(due);
    try {
      process(own);
    } catch (const std::exception& error) {
      spdlog::warn("ledger: {} is not recorded: {}", own.record.id, error.what());
    }
  });
}

void Observer::process(Ended& ended) {
  insight::Record& record = ended.record;
  record.conversation = record.id;
  if (ended.facts) {
    insight::Diagnosis diagnosis = diagnose(ended);
    record.conversation = std::move(diagnosis.conversation);
    record.earlier = std::move(diagnosis.earlier);
    record.miss = std::move(diagnosis.miss);
  }
  // The next request goes on from the last of them.
  for (Ended& round : ended.rounds) {
    if (round.facts) diagnose(round);
  }
  record.costs =
      prices_.costs(record.model, record.usage, record.miss ? record.miss->lost_tokens : 0);
  estimate_time_saved(ended);
  log_request(ended);
  metrics_.add(ended.tenant, {record, ended.disk_tokens, ended.total_ms, ended.ending});
  ledger_->add(tenant_label(ended.tenant), record);
}

insight::Diagnosis Observer::diagnose(Ended& ended) {
  insight::CacheFacts facts = std::move(*ended.facts);
  facts.tokens.reserve(facts.tokens.size() + ended.sampled.size());
  facts.tokens.insert(facts.tokens.end(), ended.sampled.begin(), ended.sampled.end());
  if (ended.reply && ended.look_ahead) ended.look_ahead(*ended.reply, facts.tokens);
  std::optional<Prompt> lasting;
  if (ended.tokenize) {
    std::get<Conversation>(lasting.emplace(ended.request->prompts.front())).drop_passing();
    facts.lasting_tokens = common_prefix(facts.prompt(), ended.tokenize(*lasting));
  }
  const insight::Sighting sighting{ended.record.id, ended.space,
                                   lasting ? *lasting : ended.request->prompts.front(),
                                   Json::object(), std::move(ended.reply)};
  const std::scoped_lock lock(diagnoser_mutex_);
  return diagnoser_.diagnose(sighting, std::move(facts));
}

// A short prefill is slow for its tokens, so only longer ones count.
void Observer::estimate_time_saved(Ended& ended) {
  constexpr size_t kLeastTokens = 256;
  constexpr double kFading = 0.98;
  if (ended.computed_tokens >= kLeastTokens) {
    prefill_ms_ = (kFading * prefill_ms_) + ended.prefill_ms;
    prefill_tokens_ = (kFading * prefill_tokens_) + static_cast<double>(ended.computed_tokens);
  }
  if (prefill_tokens_ > 0)
    ended.record.saved_ms =
        static_cast<double>(ended.record.usage.cached_tokens) * prefill_ms_ / prefill_tokens_;
}

Comparison Observer::compare(const std::string& space, const Prompt& prompt, TokenSpan tokens,
                             const std::string& earlier_id) {
  catch_up();
  const std::scoped_lock lock(diagnoser_mutex_);
  return diagnoser_.compare({"", space, prompt}, tokens, earlier_id);
}

insight::Ledger& Observer::ledger() {
  catch_up();
  return *ledger_;
}

Metrics& Observer::metrics() {
  catch_up();
  return metrics_;
}

void Observer::catch_up() {
  const auto reached = std::make_shared<std::promise<void>>();
  const std::future<void> done = reached->get_future();
  worker_.post([reached] { reached->set_value(); });
  done.wait();
}

}  // namespace reprise
