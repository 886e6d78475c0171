#include "serving/generation.h"

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <limits>
#include <mutex>
#include <utility>

#include "base/error.h"
#include "base/text.h"
#include "prompt/reply_decoder.h"
#include "prompt/reply_grammar.h"

namespace reprise {
namespace {

// The most tokens for each reply to a prompt of this `length`, where the context leaves `room`.
// Log-probabilities take about 80 bytes each in a reply, so their number is bounded too.
size_t reply_limit(const Request& request, size_t length, size_t room) {
  constexpr size_t kMaxLogprobs = 4'000'000;
  if (!request.sampling.top_logprobs) return request.max_tokens;
  const size_t replies = request.prompts.size() * request.choices;
  size_t most = kMaxLogprobs / (replies * (*request.sampling.top_logprobs + 1));
  if (request.scores_prompt() && length > most) {
    throw RequestError(Fault::kInvalid, "logprobs",
                       "a request's replies may hold {} log-probabilities in all, so score fewer "
                       "prompts at once, or ask for fewer alternatives",
                       kMaxLogprobs);
  }
  if (request.scores_prompt()) most -= length;
  if (std::min(request.max_tokens, room) <= most) return request.max_tokens;
  if (request.max_tokens > room) return most;
  throw RequestError(Fault::kInvalid, "max_tokens",
                     "'max_tokens' can be at most {} here: a request's replies may hold {} "
                     "log-probabilities in all, so ask for fewer tokens, choices or alternatives",
                     most, kMaxLogprobs);
}

// The compiler's `complaint` is about the whole grammar, so each tool is tried alone. Returns words
// that name the first to fail, unless the complaint does.
std::string tool_at_fault(ServedModel& served, const Request& request, std::string_view complaint) {
  if (request.conversation() == nullptr || complaint.starts_with("in the tool")) return "";
  for (const Tool& tool : request.conversation()->tools) {
    const Request alone{.prompts = {Conversation{.tools = {tool}}},
                        .tool_choice = {ToolChoice::Mode::kRequired}};
    try {
      served.grammars.compile(reply_grammar(alone, served.prompts.format(),
                                            served.model.tokenizer.markers(),
                                            ReplyParser::Start::kInText));
    } catch (const Error&) {
      return fmt::format("in the tool {}, ", excerpt(tool.name));
    }
  }
  return "";
}

}  // namespace

RequestStats RequestOrigin::new_stats(const std::string& model, const Request& request) const {
  return {tenant,
          {.id = id,
           .time = unix_milliseconds(),
           .model = model,
           .client = client,
           .owner = page_owner(request)}};
}

// What passes from the scheduler's thread to the connection's.
struct Generation::Shared {
  std::mutex mutex;
  std::condition_variable changed;
  bool streaming = false;
  bool started = false;
  bool awaits_start = false;
  std::vector<Delta> deltas;
  size_t unfinished = 0;
  RequestStats stats;
  Usage& usage = stats.record.usage;
  bool is_blended = false;
  bool cancelled = false;
  bool cut_off = false;
  Fault fault = Fault::kInternal;
  std::optional<Clock::time_point> first_token;
  Clock::time_point last_token;
  Clock::time_point prefill_start;
  size_t prefilled_tokens = 0;
  bool shows_progress = false;
  bool has_new_progress = false;
  // The connection's thread sets these two once, in this order, and without the mutex.
  Tokens draft_text;
  std::atomic<bool> has_draft_text = false;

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
  /// Only the first choice of a prompt counts it, and the others have 0 `prompt_tokens`. `at_limit`
  /// is how a reply finishes that runs out of tokens.
  Choice(std::shared_ptr<Shared> shared, ReplyDecoder decoder, size_t prompt_tokens,
         std::vector<MarkedPrefix> marked, Finish at_limit)
      : shared_(std::move(shared)),
        decoder_(std::move(decoder)),
        prompt_tokens_(prompt_tokens),
        marked_(std::move(marked)),
        at_limit_(at_limit) {}

  /// Safe to read once the job has ended.
  const Tokens& sampled() const { return sampled_; }

  std::optional<Token> forced_token() const { return decoder_.forced_token(); }

  TokenSpan draft_text() const override {
    return shared_->has_draft_text ? shared_->draft_text : TokenSpan();
  }

  void on_start(const Outcome& so_far) override {
    constexpr int64_t kAnHour = 3600;
    const std::scoped_lock lock(shared_->mutex);
    shared_->note_blend(so_far);
    if (prompt_tokens_ == 0) return;
    const size_t cached_tokens = so_far.cached_tokens;
    if (!std::exchange(shared_->started, true)) shared_->prefill_start = Clock::now();
    note_prefilled(cached_tokens);
    if (shared_->awaits_start) shared_->changed.notify_one();
    Usage& usage = shared_->usage;
    usage.cached_tokens += cached_tokens;
    for (const auto& [tokens, seconds] : marked_) {
      usage.written_tokens = tokens - std::min(tokens, cached_tokens);
      if (seconds >= kAnHour) usage.long_written_tokens = usage.written_tokens;
    }
  }

  void on_prefill(size_t computed) override {
    const std::scoped_lock lock(shared_->mutex);
    note_prefilled(computed);
  }

  void on_prompt_token(const Sample& sample) override { decoder_.feed_prompt_token(sample); }

  bool on_token(const Sample& sample) override {
    sampled_.push_back(sample.chosen.token);
    Delta delta = decoder_.feed(sample);
    const bool goes_on = !delta.finish;
    const std::scoped_lock lock(shared_->mutex);
    note_prefilled(prompt_tokens_);
    ++shared_->usage.completion_tokens;
    shared_->last_token = Clock::now();
    if (!shared_->first_token) {
      shared_->first_token = shared_->last_token;
      shared_->usage.prefill_ms = milliseconds_since(shared_->prefill_start);
    }
    shared_->usage.decode_ms = milliseconds_between(*shared_->first_token, shared_->last_token);
    if (!delta.empty()) shared_->deltas.push_back(std::move(delta));
    // Waking the connection's thread takes a core from the engine, so only a stream does it.
    if (shared_->streaming) shared_->changed.notify_one();
    return goes_on;
  }

  void on_end(const Outcome& outcome) override {
    const std::scoped_lock lock(shared_->mutex);
    if (outcome.finish_reason == FinishReason::kLength)
      shared_->deltas.push_back(decoder_.cut_off(at_limit_));
    if (outcome.finish_reason == FinishReason::kFailed) {
      shared_->stats.error = outcome.error;
      shared_->fault = outcome.fault;
    }
    EngineStats& engine = shared_->stats.engine;
    if (prompt_tokens_ > 0) {
      for (size_t tier = 0; tier < outcome.restored_tokens.size(); ++tier)
        engine.cached[tier + 1].tokens += outcome.restored_tokens[tier];
      engine.matched_tokens += outcome.matched_tokens;
    }
    engine.computed_tokens += outcome.computed_tokens;
    engine.drafted_tokens += outcome.drafted_tokens;
    engine.accepted_tokens += outcome.accepted_tokens;
    engine.unsaved_tokens += outcome.unsaved_tokens;
    engine.preemptions += outcome.preemptions;
    engine.prefill_ms = std::max(engine.prefill_ms, outcome.prefill_ms);
    shared_->usage.reasoning_tokens += decoder_.reasoning_tokens();
    shared_->cut_off |= outcome.finish_reason == FinishReason::kLength;
    shared_->cancelled |= outcome.finish_reason == FinishReason::kCancelled;
    shared_->note_blend(outcome);
    --shared_->unfinished;
    shared_->changed.notify_one();
  }

 private:
  // Needs the mutex held. A preempted job may fall back, and its progress does not.
  void note_prefilled(size_t length) {
    length = std::clamp(length, prefilled_, prompt_tokens_);
    if (length == prefilled_ && length > 0) return;
    shared_->prefilled_tokens += length - std::exchange(prefilled_, length);
    if (!shared_->shows_progress || prompt_tokens_ == 0) return;
    shared_->has_new_progress = true;
    shared_->changed.notify_one();
  }

  std::shared_ptr<Shared> shared_;
  ReplyDecoder decoder_;
  size_t prompt_tokens_;
  size_t prefilled_ = 0;
  std::vector<MarkedPrefix> marked_;
  Finish at_limit_;
  Tokens sampled_;
};

Generation::Generation(ServedModel& served, std::shared_ptr<const Request> request,
                       const RequestOrigin& origin, OnEnd on_end)
    : served_(served),
      request_(std::move(request)),
      on_end_(std::move(on_end)),
      received_(origin.received),
      cache_namespace_(cache_namespace_of(origin.tenant, request_->cache_salt)),
      shared_(std::make_shared<Shared>()) {
  shared_->stats = origin.new_stats(served.name, *request_);
  const Model& model = served.model;
  const Sampling sampling = checked_sampling();
  std::vector<Job> jobs;
  for (const Prompt& prompt : request_->prompts) {
    BuiltPrompt built = request_->images.empty() ? served.prompts.build(prompt, cache_namespace_)
                                                 : BuiltPrompt{.tokens = std::get<Tokens>(prompt),
                                                               .images = request_->images};
    const std::optional<Constraint> constraint = constraint_for(built.start);
    const size_t room = served.runtime.context() - built.tokens.size();
    Job job{.prompt = built.tokens,
            .max_tokens = reply_limit(*request_, built.tokens.size(), room),
            .request = shared_.get(),
            .cache_namespace = cache_namespace_,
            .recompute_ratio = request_->blend,
            .scores_prompt = request_->scores_prompt(),
            .tenant = origin.tenant,
            .owner = page_owner(*request_),
            .images = built.images};
    if (served.runtime.geometry().checkpoint.needed())
      job.boundaries = message_boundaries(model, built.tokens);
    for (const MarkedPrefix& prefix : built.marked)
      job.requested_checkpoints.push_back(prefix.tokens);
    if (served.runtime.reuses()) {
      served.pins.mark(origin.tenant, {built.tokens, cache_namespace_}, built.marked,
                       unix_seconds());
    } else {
      built.marked.clear();
    }
    const bool fills_context = job.max_tokens > room;
    for (size_t index = 0; index < request_->choices; ++index) {
      ReplyDecoder decoder(model.tokenizer, served.prompts.format(), *request_, jobs.size(),
                           built.start);
      if (job.scores_prompt) decoder.feed_first_prompt_token(built.tokens.front());
      choices_.push_back(std::make_shared<Choice>(
          shared_, std::move(decoder), index == 0 ? built.tokens.size() : 0, built.marked,
          fills_context ? Finish::kContextFull : Finish::kLength));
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
    images_ = std::move(built.images);
  }
  if (request_->blend) {
    const char* reason = images_.empty() ? "no text in RAM has moved" : "the prompt has images";
    shared_->usage.reuse =
        exact_instead(served.runtime.blends() ? reason : "the engine cannot blend");
  }
  if (request_->scores_prompt())
    shared_->usage.reuse = {{"kind", "none"}, {"reason", "the cache holds no logits to score by"}};
  replies_.resize(jobs.size());
  shared_->shows_progress = request_->stream && request_->stream_progress;
  shared_->streaming = request_->stream;
  shared_->unfinished = jobs.size();
  std::vector<TierTokens>& cached = shared_->stats.engine.cached;
  cached.push_back({served.runtime.pool_name()});
  for (const Tier* tier : served.runtime.tiers()) cached.push_back({tier->name()});
  const RequestStats submitted = shared_->stats;
  served.runtime.submit(std::move(jobs));
  served.services.telemetry.running().add(submitted);
  if (!request_->compare_with) return;
  Comparison comparison = served.telemetry.compare(cache_namespace_, request_->prompts.front(),
                                                   prompt_, *request_->compare_with);
  const std::scoped_lock lock(shared_->mutex);
  shared_->usage.comparison = std::move(comparison);
}

Generation::~Generation() {
  for (const auto& choice : choices_) choice->cancel();
  std::unique_lock lock(shared_->mutex);
  shared_->changed.wait(lock, [&] { return shared_->unfinished == 0; });
  lock.unlock();
  conclude();
}

// Only the start says which images are cached, and those need no decoding. Behind a long queue, a
// damaged image is found when it is encoded.
void Generation::check_images() {
  if (images_.empty()) return;
  std::unique_lock lock(shared_->mutex);
  shared_->awaits_start = true;
  if (!shared_->changed.wait_for(lock, std::chrono::seconds(2), [&] { return shared_->started; }))
    return;
  const size_t cached_tokens = shared_->usage.cached_tokens;
  lock.unlock();
  for (const PromptImage& image : images_) {
    if (image.position >= cached_tokens) image.check();
  }
}

std::optional<Constraint> Generation::constraint_for(ReplyParser::Start start) {
  if (!needs_grammar(*request_)) return std::nullopt;
  if (request_->ignore_end_token || request_->sampling.min_tokens > 0) {
    const char* conflict = request_->ignore_end_token ? "ignore_eos" : "min_tokens";
    throw RequestError(Fault::kUnsupported, conflict,
                       "'{}' cannot go with a schema, a grammar or a forced call", conflict);
  }
  const std::string field = request_->output ? request_->output->field : "tools";
  if (request_->output && request_->conversation() != nullptr &&
      request_->conversation()->continues)
    throw RequestError(Fault::kUnsupported, field,
                       "'{}' cannot go with a reply that is already begun", field);
  try {
    return served_.grammars.compile(reply_grammar(*request_, served_.prompts.format(),
                                                  served_.model.tokenizer.markers(), start));
  } catch (const std::exception& error) {
    const std::string tool =
        request_->output ? "" : tool_at_fault(served_, *request_, error.what());
    throw RequestError(Fault::kInvalid, field, "'{}' cannot be enforced: {}{}", field, tool,
                       error.what());
  }
}

Sampling Generation::checked_sampling() const {
  const Tokenizer& tokenizer = served_.model.tokenizer;
  Sampling sampling = request_->sampling;
  for (const auto& [token, bias] : sampling.logit_bias)
    check_token(served_.model, token, "logit_bias");
  for (const Token token : request_->stop_tokens)
    check_token(served_.model, token, "stop_token_ids");
  if (sampling.min_tokens > 0) {
    sampling.end_tokens = request_->stop_tokens;
    for (Token token = 0; std::cmp_less(token, tokenizer.size()); ++token) {
      if (is_end_token(tokenizer, served_.prompts.format(), *request_, token))
        sampling.end_tokens.push_back(token);
    }
    if (sampling.end_tokens.size() + 1 >= tokenizer.size())
      throw RequestError(Fault::kInvalid, "stop_token_ids", "'stop_token_ids' leaves no token");
  }
  // The tools stay in the prompt, for the cache's sake, so the model is kept from opening a call.
  const std::string_view open = served_.prompts.format().calls.open;
  const std::optional<Marker> opener = tokenizer.markers().match(open);
  if (request_->tool_choice.mode == ToolChoice::Mode::kNone && opener &&
      opener->size == open.size())
    sampling.logit_bias.emplace_back(opener->token, -std::numeric_limits<float>::infinity());
  return sampling;
}

// All jobs have ended, so nothing else writes to `shared_`.
void Generation::conclude() {
  if (std::exchange(concluded_, true)) return;
  const Shared& shared = *shared_;
  RequestStats stats = shared.stats;
  served_.services.telemetry.running().remove(stats.record.id);
  if (shared.first_token) {
    stats.record.ttft_ms = milliseconds_between(received_, *shared.first_token);
    if (shared.usage.completion_tokens > choices_.size())
      stats.engine.decode_ms = shared.usage.decode_ms;
  }
  stats.total_ms = milliseconds_since(received_);
  if (shared.cut_off) stats.record.outcome = "length";
  if (shared.cancelled) stats.record.outcome = "cancelled";
  if (!stats.error.empty()) stats.record.outcome = "failed";
  stats.log_fields = local_log_fields(stats);
  if (!shared.first_token && (shared.cancelled || !stats.error.empty())) {
    Usage& usage = stats.record.usage;
    const size_t reached =
        std::clamp(shared.prefilled_tokens, usage.cached_tokens, usage.prompt_tokens);
    stats.record.uncomputed_tokens = usage.prompt_tokens - reached;
    usage.prompt_tokens = reached;
    usage.written_tokens = std::min(usage.written_tokens, reached - usage.cached_tokens);
    usage.long_written_tokens = std::min(usage.long_written_tokens, usage.written_tokens);
  }

  // The pool has given what no tier has. A blend may use less than was restored for it.
  size_t rest = shared.usage.cached_tokens;
  for (TierTokens& tier : std::span(stats.engine.cached).subspan(1)) {
    tier.tokens = std::min(tier.tokens, rest);
    rest -= tier.tokens;
  }
  stats.engine.cached.front().tokens = rest;
  for (const auto& [tier, tokens] : stats.engine.cached) {
    if (tokens > 0) stats.record.tier = tier;
  }
  on_end_(std::move(stats), trace());
}

std::shared_ptr<const PromptTrace> Generation::trace() {
  const RequestStats& stats = shared_->stats;
  const size_t cached_tokens = stats.record.usage.cached_tokens;
  // A prompt whose prefill was cut short or blended would make the next seem evicted.
  if (!served_.runtime.reuses() || request_->prompts.size() > 1 || shared_->is_blended ||
      request_->scores_prompt() || cached_tokens + stats.engine.computed_tokens < prompt_.size())
    return nullptr;
  auto trace = std::make_shared<PromptTrace>();
  trace->request = request_;
  trace->cache_namespace = cache_namespace_;
  trace->facts = {.prompt_tokens = prompt_.size(),
                  .cached_tokens = cached_tokens,
                  .matched_tokens = stats.engine.matched_tokens,
                  .started_ms = *stats.record.time,
                  .ended_ms = unix_milliseconds(),
                  .drops_reasoning = !served_.prompts.traits().reasoning_before_user};
  trace->facts.spell = [&tokenizer = served_.model.tokenizer](TokenSpan tokens) {
    std::string text;
    for (const Token token : tokens) text += tokenizer.piece(token);
    return text;
  };
  trace->prompt = std::move(prompt_);
  // A reply's last token is never computed.
  if (const Tokens& sampled = choices_.front()->sampled(); !sampled.empty())
    trace->computed_reply.assign(sampled.begin(), sampled.end() - 1);
  const Conversation* conversation = request_->conversation();
  if (conversation == nullptr) return trace;
  if (const Delta& reply = replies_.front();
      !conversation->continues && reply.finish && !reply.parts.empty())
    trace->reply = reply.message();
  if (conversation->volatile_suffix > 0) {
    trace->tokenize = [&prompts = served_.prompts,
                       cache_namespace = cache_namespace_](const Prompt& prompt) {
      return prompts.build(prompt, cache_namespace).tokens;
    };
  }
  return trace;
}

bool Generation::run(const Deliver& deliver, const std::function<bool()>& client_gone) {
  constexpr std::chrono::milliseconds kClientCheck{50};
  // Thousands of requests may be queued, and each of their wake-ups costs.
  constexpr std::chrono::milliseconds kQueuedClientCheck{1000};
  Shared& shared = *shared_;
  for (bool done = false; !done;) {
    std::unique_lock lock(shared.mutex);
    shared.changed.wait_for(lock, shared.started ? kClientCheck : kQueuedClientCheck, [&] {
      return shared.unfinished == 0 || std::exchange(shared.has_new_progress, false) ||
             (shared.streaming && !shared.deltas.empty());
    });
    if (!shared.stats.error.empty()) throw RequestError(shared.fault, "", "{}", shared.stats.error);
    if (shared.cancelled) throw RequestError(Fault::kUnavailable, "", "the server is stopping");
    const std::vector<Delta> deltas = std::exchange(shared.deltas, {});
    done = shared.unfinished == 0;
    const size_t output_tokens = shared.usage.completion_tokens;
    lock.unlock();
    for (const Delta& delta : deltas) {
      replies_[delta.choice].append(delta);
      if (shared.streaming) replies_[delta.choice].scores.clear();
    }
    if (const std::optional<PrefillProgress> now = progress())
      served_.services.telemetry.running().update(shared.stats.record.id, *now, output_tokens);
    if (done) conclude();
    if (!deliver(deltas) || (!done && client_gone())) return false;
    if (!done && output_tokens > 0 && !shared.has_draft_text) offer_draft_text();
  }
  return true;
}

// This waits for the first token, which it would delay. A call's name comes before any copy.
void Generation::offer_draft_text() {
  const Conversation* conversation = request_->conversation();
  if (served_.runtime.drafts() && conversation != nullptr && !conversation->tools.empty())
    shared_->draft_text = served_.prompts.copied_tokens(*conversation, cache_namespace_);
  shared_->has_draft_text = true;
}

bool Generation::started() const {
  const std::scoped_lock lock(shared_->mutex);
  return shared_->started;
}

std::optional<PrefillProgress> Generation::progress() const {
  const Shared& shared = *shared_;
  const std::scoped_lock lock(shared_->mutex);
  if (!shared.started) return std::nullopt;
  return {{shared.usage.prompt_tokens, shared.usage.cached_tokens, shared.prefilled_tokens,
           static_cast<int64_t>(milliseconds_since(shared.prefill_start))}};
}

Usage Generation::usage() const {
  const std::scoped_lock lock(shared_->mutex);
  return shared_->usage;
}

}  // namespace reprise
