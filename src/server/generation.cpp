#include "server/generation.h"

#include <spdlog/spdlog.h>

#include <condition_variable>
#include <mutex>
#include <utility>

#include "base/digest.h"
#include "base/error.h"
#include "prompt/prompt_builder.h"
#include "prompt/reply_decoder.h"

namespace reprise {

std::string cache_space(const std::string& tenant, const std::string& salt) {
  return sha256_hex(sha256_hex(tenant) + salt);
}

// What passes from the scheduler's thread to the connection's.
struct Generation::Shared {
  std::mutex mutex;
  std::condition_variable changed;
  bool streaming = false;
  std::vector<Delta> deltas;
  size_t unfinished = 0;
  Usage usage;
  size_t computed_tokens = 0;
  size_t disk_tokens = 0;
  size_t unsaved_tokens = 0;
  size_t preemptions = 0;
  bool cancelled = false;
  bool cut_off = false;
  std::string error;
  std::optional<Clock::time_point> first_token;
  Clock::time_point last_token;
};

class Generation::Choice final : public Listener {
 public:
  Choice(std::shared_ptr<Shared> shared, ReplyDecoder decoder, bool counts_prompt)
      : shared_(std::move(shared)), decoder_(std::move(decoder)), counts_prompt_(counts_prompt) {}

  bool on_token(const Sample& sample) override {
    Delta delta = decoder_.feed(sample);
    const bool goes_on = !delta.finish;
    const std::scoped_lock lock(shared_->mutex);
    ++shared_->usage.completion_tokens;
    shared_->last_token = Clock::now();
    if (!shared_->first_token) shared_->first_token = shared_->last_token;
    if (!delta.empty()) shared_->deltas.push_back(std::move(delta));
    // Waking the connection's thread takes a core from the engine, so only a stream does it.
    if (shared_->streaming) shared_->changed.notify_one();
    return goes_on;
  }

  void on_end(const Outcome& outcome) override {
    const std::scoped_lock lock(shared_->mutex);
    if (outcome.ending == Ending::kLength) shared_->deltas.push_back(decoder_.cut_off());
    if (outcome.ending == Ending::kFailed) shared_->error = outcome.error;
    if (counts_prompt_) {
      shared_->usage.cached_tokens += outcome.cached_tokens;
      shared_->disk_tokens += outcome.disk_tokens;
    }
    shared_->unsaved_tokens += outcome.unsaved_tokens;
    shared_->cut_off |= outcome.ending == Ending::kLength;
    shared_->cancelled |= outcome.ending == Ending::kCancelled;
    shared_->computed_tokens += outcome.computed_tokens;
    shared_->preemptions += outcome.preemptions;
    --shared_->unfinished;
    shared_->changed.notify_one();
  }

 private:
  std::shared_ptr<Shared> shared_;
  ReplyDecoder decoder_;
  bool counts_prompt_;
};

Generation::Generation(const Model& model, Runtime& runtime, const Request& request,
                       const HttpRequest& http)
    : id_(http.id), received_(http.received), shared_(std::make_shared<Shared>()) {
  for (const auto& [token, bias] : request.sampling.logit_bias)
    check_token(model, token, "logit_bias");
  const std::string space = cache_space(http.tenant, request.cache_salt);
  std::vector<Job> jobs;
  for (const Prompt& prompt : request.prompts) {
    const Tokens tokens = build_prompt(model, prompt, runtime.context(), unix_seconds());
    const std::vector<size_t> boundaries = runtime.geometry().checkpoint.needed()
                                               ? message_boundaries(model, tokens)
                                               : std::vector<size_t>();
    shared_->usage.prompt_tokens += tokens.size();
    for (size_t index = 0; index < request.choices; ++index) {
      choices_.push_back(std::make_shared<Choice>(
          shared_, ReplyDecoder(model.tokenizer, request, jobs.size()), index == 0));
      jobs.push_back({tokens, request.sampling, request.max_tokens, choices_.back(), boundaries,
                      shared_.get(), space});
      // Far apart, so that neighbouring seeds share no choices.
      jobs.back().sampling.seed += index * 0x9E3779B97F4A7C15U;
    }
  }
  shared_->streaming = request.stream;
  shared_->unfinished = jobs.size();
  runtime.submit(std::move(jobs));
}

Generation::~Generation() {
  for (const auto& choice : choices_) choice->cancel();
  Shared& shared = *shared_;
  std::unique_lock lock(shared.mutex);
  shared.changed.wait(lock, [&] { return shared.unfinished == 0; });

  const Usage& usage = shared.usage;
  std::string line =
      fmt::format("{} prompt={} cached={} computed={} output={}", id_, usage.prompt_tokens,
                  usage.cached_tokens, shared.computed_tokens, usage.completion_tokens);
  if (shared.first_token) {
    line += fmt::format(" ttft={:.1f}ms", milliseconds_between(received_, *shared.first_token));
    if (usage.completion_tokens > choices_.size()) {
      line += fmt::format(" decode={:.1f}tok/s",
                          1000 * static_cast<double>(usage.completion_tokens - 1) /
                              milliseconds_between(*shared.first_token, shared.last_token));
    }
  }
  if (shared.disk_tokens > 0) line += fmt::format(" disk={}", shared.disk_tokens);
  if (shared.unsaved_tokens > 0) line += fmt::format(" no_room={}", shared.unsaved_tokens);
  if (shared.preemptions > 0) line += fmt::format(" preempted={}", shared.preemptions);
  if (!shared.error.empty()) {
    spdlog::error("{} end=failed: {}", line, shared.error);
  } else {
    const char* finished = shared.cut_off ? "length" : "stop";
    spdlog::info("{} end={}", line, shared.cancelled ? "cancelled" : finished);
  }
}

bool Generation::run(const std::function<bool(std::vector<Delta>)>& deliver,
                     const std::function<bool()>& client_gone) {
  constexpr std::chrono::milliseconds kClientCheck{50};
  Shared& shared = *shared_;
  for (bool done = false; !done;) {
    std::unique_lock lock(shared.mutex);
    shared.changed.wait_for(lock, kClientCheck, [&] {
      return shared.unfinished == 0 || (shared.streaming && !shared.deltas.empty());
    });
    if (!shared.error.empty()) throw RequestError(Fault::kInternal, "", "{}", shared.error);
    if (shared.cancelled) throw RequestError(Fault::kUnavailable, "", "the server is stopping");
    std::vector<Delta> deltas = std::exchange(shared.deltas, {});
    done = shared.unfinished == 0;
    lock.unlock();
    if (!deliver(std::move(deltas)) || (!done && client_gone())) return false;
  }
  return true;
}

Usage Generation::usage() const {
  const std::scoped_lock lock(shared_->mutex);
  return shared_->usage;
}

}  // namespace reprise
