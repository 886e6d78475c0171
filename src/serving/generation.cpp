#include "serving/generation.h"

#include <algorithm>
#include <condition_variable>
#include <limits>
#include <mutex>
#include <utility>

#include "base/error.h"
#include "http/request_body.h"
#include "prompt/reply_decoder.h"
#include "prompt/reply_grammar.h"
#include "serving/page_owner.h"

namespace reprise {
namespace {

// The most tokens for each reply, where the context leaves `room`. Log-probabilities take about 80
// bytes each in a reply, so their number is bounded too.
size_t reply_limit(const Request& request, size_t room) {
  constexpr size_t kMaxLogprobs = 4'000'000;
  if (!request.sampling.top_logprobs) return request.max_tokens;
  const size_t replies = request.prompts.size() * request.choices;
  const size_t most = kMaxLogprobs / (replies * (*request.sampling.top_logprobs + 1));
  if (std::min(request.max_tokens, room) <= most) return request.max_tokens;
  if (request.max_tokens > room) return most;
  throw RequestError(Fault::kInvalid, "max_tokens",
                     "'max_tokens' can be at most {} here: a request's replies may hold {} "
                     "log-probabilities in all, so ask for fewer tokens, choices or alternatives",
                     most, kMaxLogprobs);
}

}  // namespace

insight::Record first_record(const LocalModel& local, const HttpRequest& http) {
  return {
      .id = http.id, .time = unix_milliseconds(), .model = local.name, .client = client_name(http)};
}

// What passes from the scheduler's thread to the connection's.
struct Generation::Shared {
  std::mutex mutex;
  std::condition_variable changed;
  bool streaming = false;
  bool started = false;
  std::vector<Delta> deltas;
  size_t unfinished = 0;
  Usage usage;
  size_t computed_tokens = 0;
  double prefill_ms = 0;
  std::vector<TierTokens> restored;  // For each of the runtime's tiers.
  size_t seen_tokens = 0;
  size_t unsaved_tokens = 0;
  size_t preemptions = 0;
  size_t drafted_tokens = 0;
  size_t accepted_tokens = 0;
  bool is_blended = false;
  bool cancelled = false;
  bool cut_off = false;
  std::string error;
  Fault fault = Fault::kInternal;
  std::optional<Clock::time_point> first_token;
  Clock::time_point last_token;

  // A job that was preempted may first blend when it resumes.
  void note_blend(const Outcome& outcome) {
    if (!outcome.blended || std::exchange(is_blended, true)) return;
    usage.reuse = {{"kind", "blend"},
                   {"approximate", !outcome.blended->is_exact},
                   {"moved_tokens", outcome.blended->moved_tokens},
                   {"recomputed_tokens", outcome.blended->recomputed_tokens}};
  }
};

class Generation::Choice final : public Listener {
 public:
  /// Of the choices for a prompt, the first counts it. `at_limit` is why it runs out of tokens.
  Choice(std::shared_ptr<Shared> shared, ReplyDecoder decoder, bool counts_prompt,
         std::vector<MarkedPrefix> marked, Finish at_limit)
      : shared_(std::move(shared)),
        decoder_(std::move(decoder)),
        counts_prompt_(counts_prompt),
        marked_(std::move(marked)),
        at_limit_(at_limit) {}

  /// Once it has ended.
  const Tokens& sampled() const { return sampled_; }

  std::optional<Token> forced_token() const { return decoder_.forced_token(); }

  void on_start(const Outcome& so_far) override {
    constexpr int64_t kAnHour = 3600;
    const std::scoped_lock lock(shared_->mutex);
    shared_->note_blend(so_far);
    if (!counts_prompt_) return;
    const size_t cached_tokens = so_far.cached_tokens;
    shared_->started = true;
    Usage& usage = shared_->usage;
    usage.cached_tokens += cached_tokens;
    for (const auto& [tokens, seconds] : marked_) {
      usage.written_tokens = tokens - std::min(tokens, cached_tokens);
      if (seconds >= kAnHour) usage.long_written_tokens = usage.written_tokens;
    }
  }

  bool on_token(const Sample& sample) override {
    sampled_.push_back(sample.chosen.token);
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
    if (outcome.ending == Ending::kLength) shared_->deltas.push_back(decoder_.cut_off(at_limit_));
    if (outcome.ending == Ending::kFailed) {
      shared_->error = outcome.error;
      shared_->fault = outcome.fault;
    }
    if (counts_prompt_) {
      for (size_t tier = 0; tier < outcome.restored_tokens.size(); ++tier)
        shared_->restored[tier].tokens += outcome.restored_tokens[tier];
      shared_->seen_tokens += outcome.seen_tokens;
    }
    shared_->usage.reasoning_tokens += decoder_.reasoning_tokens();
    shared_->unsaved_tokens += outcome.unsaved_tokens;
    shared_->cut_off |= outcome.ending == Ending::kLength;
    shared_->cancelled |= outcome.ending == Ending::kCancelled;
    shared_->computed_tokens += outcome.computed_tokens;
    shared_->prefill_ms = std::max(shared_->prefill_ms, outcome.prefill_ms);
    shared_->preemptions += outcome.preemptions;
    shared_->drafted_tokens += outcome.drafted_tokens;
    shared_->accepted_tokens += outcome.accepted_tokens;
    shared_->note_blend(outcome);
    --shared_->unfinished;
    shared_->changed.notify_one();
  }

 private:
  std::shared_ptr<Shared> shared_;
  ReplyDecoder decoder_;
  bool counts_prompt_;
  std::vector<MarkedPrefix> marked_;
  Finish at_limit_;
  Tokens sampled_;
};

Generation::Generation(LocalModel& local, std::shared_ptr<const Request> request,
                       const HttpRequest& http, std::function<void(Ended)> on_end)
    : local_(local),
      request_(std::move(request)),
      on_end_(std::move(on_end)),
      record_(first_record(local, http)),
      tenant_(http.tenant),
      received_(http.received),
      cache_namespace_(cache_namespace_of(http.tenant, request_->cache_salt)),
      shared_(std::make_shared<Shared>()) {
  const Model& model = local.model;
  const Sampling sampling = checked_sampling();
  std::vector<Job> jobs;
  for (const Prompt& prompt : request_->prompts) {
    BuiltPrompt built = local.prompts.build(prompt, cache_namespace_);
    const std::optional<Constraint> constraint = constraint_for(built.start);
    const size_t room = local.runtime.context() - built.tokens.size();
    Job job{.prompt = built.tokens,
            .max_tokens = reply_limit(*request_, room),
            .request = shared_.get(),
            .cache_namespace = cache_namespace_,
            .blend = request_->blend,
            .tenant = http.tenant,
            .owner = page_owner(*request_)};
    if (local.runtime.geometry().checkpoint.needed())
      job.boundaries = message_boundaries(model, built.tokens);
    for (const MarkedPrefix& prefix : built.marked) job.marked.push_back(prefix.tokens);
    if (local.runtime.reuses()) {
      local.pins.mark(http.tenant, {built.tokens, cache_namespace_}, built.marked, unix_seconds());
    } else {
      built.marked.clear();
    }
    const bool fills_context = job.max_tokens > room;
    for (size_t index = 0; index < request_->choices; ++index) {
      choices_.push_back(std::make_shared<Choice>(
          shared_,
          ReplyDecoder(model.tokenizer, local.prompts.format(), *request_, jobs.size(),
                       built.start),
          index == 0, built.marked, fills_context ? Finish::kContextFull : Finish::kLength));
      job.listener = choices_.back();
      job.sampling = sampling;
      // Far apart, so that neighbouring seeds share no choices.
      job.sampling.seed += index * 0x9E3779B97F4A7C15U;
      if (request_->reasoning_budget)
        job.sampling.forced_token = [choice = choices_.back()] { return choice->forced_token(); };
      if (constraint) job.constraint = std::make_shared<Constraint>(constraint->copy());
      jobs.push_back(job);
    }
    shared_->usage.prompt_tokens += built.tokens.size();
    prompt_ = std::move(built.tokens);
  }
  if (request_->blend)
    shared_->usage.reuse = exact_instead(local.runtime.blends() ? "no text in RAM has moved"
                                                                : "the engine cannot blend");
  replies_.resize(jobs.size());
  shared_->streaming = request_->stream;
  shared_->unfinished = jobs.size();
  for (const Tier* tier : local.runtime.tiers()) shared_->restored.push_back({tier->name()});
  local.runtime.submit(std::move(jobs));
  if (request_->compare_with)
    comparison_ = local.observer.compare(cache_namespace_, request_->prompts.front(), prompt_,
                                         *request_->compare_with);
}

Generation::~Generation() {
  for (const auto& choice : choices_) choice->cancel();
  std::unique_lock lock(shared_->mutex);
  shared_->changed.wait(lock, [&] { return shared_->unfinished == 0; });
  lock.unlock();
  conclude();
}

std::optional<Constraint> Generation::constraint_for(ReplyParser::Start start) {
  if (!needs_grammar(*request_)) return std::nullopt;
  if (request_->ignore_end_token || request_->sampling.min_tokens > 0) {
    const char* rival = request_->ignore_end_token ? "ignore_eos" : "min_tokens";
    throw RequestError(Fault::kUnsupported, rival,
                       "'{}' cannot go with a schema, a grammar or a forced call", rival);
  }
  const std::string field = request_->output ? request_->output->field : "tools";
  if (request_->output && request_->conversation() != nullptr &&
      request_->conversation()->continues)
    throw RequestError(Fault::kUnsupported, field,
                       "'{}' cannot go with a reply that is already begun", field);
  try {
    return local_.grammars.compile(
        reply_grammar(*request_, local_.prompts.format(), local_.model.tokenizer.markers(), start));
  } catch (const std::exception& error) {
    throw RequestError(Fault::kInvalid, field, "'{}' cannot be enforced: {}", field, error.what());
  }
}

Sampling Generation::checked_sampling() const {
  const Tokenizer& tokenizer = local_.model.tokenizer;
  Sampling sampling = request_->sampling;
  for (const auto& [token, bias] : sampling.logit_bias)
    check_token(local_.model, token, "logit_bias");
  for (const Token token : request_->stop_tokens)
    check_token(local_.model, token, "stop_token_ids");
  if (sampling.min_tokens > 0) {
    sampling.end_tokens = request_->stop_tokens;
    for (Token token = 0; std::cmp_less(token, tokenizer.size()); ++token) {
      if (is_end_token(tokenizer, local_.prompts.format(), *request_, token))
        sampling.end_tokens.push_back(token);
    }
    if (sampling.end_tokens.size() + 1 >= tokenizer.size())
      throw RequestError(Fault::kInvalid, "stop_token_ids", "'stop_token_ids' leaves no token");
  }
  // The tools stay in the prompt, for the cache's sake, so the model is kept from opening a call.
  const std::string_view open = local_.prompts.format().calls.open;
  const std::optional<Marker> opener = tokenizer.markers().match(open);
  if (request_->tool_choice.mode == ToolChoice::Mode::kNone && opener &&
      opener->size == open.size())
    sampling.logit_bias.emplace_back(opener->token, -std::numeric_limits<float>::infinity());
  return sampling;
}

// Once all jobs have ended, and before the client can know that.
void Generation::conclude() {
  if (std::exchange(concluded_, true)) return;
  const Shared& shared = *shared_;
  Ended ended{tenant_, cache_namespace_, request_};
  ended.record = record_;
  ended.record.owner = page_owner(*request_);
  ended.record.usage = shared.usage;
  ended.tiers = {{local_.runtime.pool_name(), shared.usage.cached_tokens}};
  for (const TierTokens& restored : shared.restored) {
    // A blend may use less than was restored for it.
    const size_t tokens = std::min(restored.tokens, ended.tiers.front().tokens);
    ended.tiers.front().tokens -= tokens;
    ended.tiers.push_back({restored.tier, tokens});
  }
  for (const auto& [tier, tokens] : ended.tiers) {
    if (tokens > 0) ended.record.tier = tier;
  }
  if (shared.first_token)
    ended.record.ttft_ms = milliseconds_between(received_, *shared.first_token);
  ended.computed_tokens = shared.computed_tokens;
  ended.prefill_ms = shared.prefill_ms;
  ended.total_ms = milliseconds_since(received_);
  ended.measures = measures();
  ended.error = shared.error;
  ended.ending = shared.cut_off ? "length" : "stop";
  if (shared.cancelled) ended.ending = "cancelled";
  if (!shared.error.empty()) ended.ending = "failed";

  // A reply's last token is never computed.
  const size_t prompt_tokens = prompt_.size();
  const Tokens& sampled = choices_.front()->sampled();
  if (!sampled.empty()) ended.sampled.assign(sampled.begin(), sampled.end() - 1);
  const Conversation* conversation = request_->conversation();
  const Delta& reply = replies_.front();
  if (conversation != nullptr && !conversation->continues && reply.finish && !reply.parts.empty())
    ended.reply = reply.message();
  if (conversation != nullptr && conversation->volatile_suffix > 0) {
    ended.tokenize = [&prompts = local_.prompts,
                      cache_namespace = cache_namespace_](const Prompt& prompt) {
      return prompts.build(prompt, cache_namespace).tokens;
    };
  }
  if (replies_.size() == 1) {
    ended.look_ahead = [&ahead = local_.look_ahead, id = record_.id, request = request_,
                        cache_namespace = cache_namespace_](const Message& message,
                                                            const Tokens& tokens) {
      ahead.prepare(id, request, message, tokens, cache_namespace);
    };
  }
  // One whose prefill was cut short or blended would make the next seem evicted.
  const bool is_computed =
      !shared.is_blended && shared.usage.cached_tokens + shared.computed_tokens >= prompt_tokens;
  if (local_.runtime.reuses() && request_->prompts.size() == 1 && is_computed) {
    const auto spell = [&tokenizer = local_.model.tokenizer](TokenSpan tokens) {
      std::string text;
      for (const Token token : tokens) text += tokenizer.piece(token);
      return text;
    };
    ended.facts = {std::move(prompt_),
                   prompt_tokens,
                   shared.usage.cached_tokens,
                   shared.seen_tokens,
                   *record_.time,
                   unix_milliseconds(),
                   spell,
                   !local_.prompts.traits().reasoning_before_user};
  }
  if (on_end_) return on_end_(std::move(ended));
  local_.observer.observe(std::move(ended));
}

std::string Generation::measures() const {
  const Shared& shared = *shared_;
  const Usage& usage = shared.usage;
  std::string line =
      fmt::format("prompt={} cached={} computed={} output={}", usage.prompt_tokens,
                  usage.cached_tokens, shared.computed_tokens, usage.completion_tokens);
  if (shared.first_token) {
    line += fmt::format(" ttft={:.1f}ms prefill={:.1f}ms",
                        milliseconds_between(received_, *shared.first_token), shared.prefill_ms);
    if (usage.completion_tokens > choices_.size()) {
      line += fmt::format(" decode={:.1f}tok/s",
                          1000 * static_cast<double>(usage.completion_tokens - 1) /
                              milliseconds_between(*shared.first_token, shared.last_token));
    }
  }
  if (shared.drafted_tokens > 0)
    line += fmt::format(" guessed={}/{}", shared.accepted_tokens, shared.drafted_tokens);
  if (shared.is_blended) line += " moved=" + dump_json(usage.reuse.at("moved_tokens"));
  for (const auto& [tier, tokens] : shared.restored) {
    if (tokens > 0) line += fmt::format(" {}={}", tier, tokens);
  }
  if (shared.unsaved_tokens > 0) line += fmt::format(" no_room={}", shared.unsaved_tokens);
  if (shared.preemptions > 0) line += fmt::format(" preempted={}", shared.preemptions);
  return line;
}

bool Generation::run(const Deliver& deliver, const std::function<bool()>& client_gone) {
  constexpr std::chrono::milliseconds kClientCheck{50};
  Shared& shared = *shared_;
  for (bool done = false; !done;) {
    std::unique_lock lock(shared.mutex);
    shared.changed.wait_for(lock, kClientCheck, [&] {
      return shared.unfinished == 0 || (shared.streaming && !shared.deltas.empty());
    });
    if (!shared.error.empty()) throw RequestError(shared.fault, "", "{}", shared.error);
    if (shared.cancelled) throw RequestError(Fault::kUnavailable, "", "the server is stopping");
    const std::vector<Delta> deltas = std::exchange(shared.deltas, {});
    done = shared.unfinished == 0;
    lock.unlock();
    for (const Delta& delta : deltas) {
      replies_[delta.choice].append(delta);
      if (shared.streaming) replies_[delta.choice].scores.clear();
    }
    if (done) conclude();
    if (!deliver(deltas) || (!done && client_gone())) return false;
  }
  return true;
}

void Generation::wait(const std::function<bool()>& client_gone) {
  if (!run([](const std::vector<Delta>&) { return true; }, client_gone))
    throw RequestError(Fault::kClientGone, "", "the client closed its connection");
}

bool Generation::started() const {
  const std::scoped_lock lock(shared_->mutex);
  return shared_->started;
}

Usage Generation::usage() const {
  const std::scoped_lock lock(shared_->mutex);
  Usage usage = shared_->usage;
  usage.comparison = comparison_;
  return usage;
}

}  // namespace reprise
