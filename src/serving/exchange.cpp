#include "serving/exchange.h"

#include <algorithm>
#include <utility>

#include "base/digest.h"
#include "base/error.h"
#include "serving/page_owner.h"

namespace reprise {
namespace {

// It cannot write yet.
compose::Summarizer summarizer_of(const LocalModel& local, const std::string& cache_namespace) {
  const size_t context = local.runtime.context();
  return {local.name, context,
          [&local, cache_namespace, context](const Conversation& conversation) {
            try {
              return local.prompts.count(conversation, cache_namespace);
            } catch (const ContextOverflow&) {
              return context + 1;
            }
          }};
}

}  // namespace

Exchange::Exchange(LocalModel& local, std::shared_ptr<const Request> request,
                   const HttpRequest& http)
    : local_(local),
      request_(std::move(request)),
      caller_{.id = http.id,
              .received = http.received,
              .tenant = http.tenant,
              .headers = http.headers} {
  local.runtime.check_queue(http.tenant);
  compose::Settings settings = local.composer.settings();
  if (!compose::Composition::is_needed(*request_, settings)) {
    generation_.emplace(local, request_, http);
    return;
  }
  const std::string cache_namespace = cache_namespace_of(http.tenant, request_->cache_salt);
  composition_.emplace(*request_, std::move(settings),
                       local.composer.memory(http.tenant, cache_namespace, page_owner(*request_)));
  for (size_t choice = 0; choice < request_->choices; ++choice) replies_.push_back({choice});
  needs_summary_ = !composition_->recall_summary(summarizer_of(local, cache_namespace));
  if (!needs_summary_) begin();
}

Exchange::~Exchange() {
  generation_.reset();
  if (ended_) conclude();
}

void Exchange::begin() {
  const std::optional<Part>& compaction = composition_->compaction();
  if (compaction) held_.push_back(*compaction);
  if (!compaction || request_->layout.compaction.mode == Compaction::Mode::kInReply) {
    start_round();
    comparison_ = generation_->usage().comparison;
    return;
  }
  ended_ = {.tenant = caller_.tenant,
            .record = first_record(local_, caller_),
            .total_ms = milliseconds_since(caller_.received),
            .measures = "prompt=0",
            .ending = "stop"};
}

void Exchange::start_round() {
  auto request = std::make_shared<Request>(composition_->next_request());
  if (ended_) {
    request->max_tokens -= ended_->record.usage.completion_tokens;
    request->compare_with.reset();
  }
  generation_.emplace(local_, std::move(request), caller_, [this](Ended ended) {
    is_running_ = false;
    if (ended_) return ended_->add_round(std::move(ended));
    ended_ = std::move(ended);
  });
  is_running_ = true;
}

// It is a request of its own in the ledger, and no part of a conversation.
std::string Exchange::write_summary(Conversation conversation, size_t most,
                                    const std::function<bool()>& waits) {
  auto request = std::make_shared<Request>();
  request->prompts.emplace_back(std::move(conversation));
  request->max_tokens = most;
  request->sampling.temperature = 0;
  request->tool_choice.mode = ToolChoice::Mode::kNone;
  request->cache_salt = request_->cache_salt;
  request->owner = page_owner(*request_);
  HttpRequest caller = caller_;
  caller.id = random_hex(caller_.id.size());
  caller.received = Clock::now();
  Generation generation(local_, std::move(request), caller, [this](Ended ended) {
    ended.facts.reset();
    ended.record.layout = {{"summary_for", caller_.id}};
    local_.observer.observe(std::move(ended));
  });
  generation.wait([&] { return !waits(); });
  summaries_.push_back(generation.usage());
  return generation.replies().front().message().content;
}

bool Exchange::run(const Generation::Deliver& deliver, const std::function<bool()>& client_gone) {
  if (!composition_) return generation_->run(deliver, client_gone);
  if (needs_summary_) {
    compose::Summarizer summarizer =
        summarizer_of(local_, cache_namespace_of(caller_.tenant, request_->cache_salt));
    summarizer.write = [&](Conversation conversation, size_t most) {
      return write_summary(std::move(conversation), most,
                           [&] { return deliver({}) && !client_gone(); });
    };
    composition_->summarize(summarizer);
    begin();
  }
  std::vector<Delta> last;
  if (!generation_) last = {{.finish = Finish::kCompacted}};
  const auto filter = [&](const std::vector<Delta>& deltas) { return pass_on(deltas, deliver); };
  while (last.empty()) {
    if (!generation_->run(filter, client_gone)) return false;
    last = end_round();
  }
  last.front().parts = std::exchange(held_, {});
  for (const Delta& delta : last) replies_[delta.choice].append(delta);
  if (last.front().finish != Finish::kCompacted) {
    for (const Delta& reply : replies_) composition_->remember(reply.message());
  }
  conclude();
  return deliver(last);
}

// Without the server's own calls, and without any finish, since another round may follow.
bool Exchange::pass_on(const std::vector<Delta>& deltas, const Generation::Deliver& deliver) {
  std::vector<Delta> shown;
  for (const Delta& delta : deltas) {
    Delta next{delta.choice, std::exchange(held_, {}), delta.scores};
    for (Part part : delta.parts) {
      if (part.kind == Part::Kind::kCall && composition_->is_own(part.call)) continue;
      if (part.kind == Part::Kind::kText && std::exchange(needs_gap_, false))
        part.text.insert(0, "\n\n");
      next.add(std::move(part));
    }
    if (next.empty()) continue;
    replies_[next.choice].append(next);
    if (request_->stream) replies_[next.choice].scores.clear();
    shown.push_back(std::move(next));
  }
  return deliver(shown);
}

// Returns how each reply ends, or starts the next round and returns nothing.
std::vector<Delta> Exchange::end_round() {
  std::vector<Delta> ends;
  for (const Delta& reply : generation_->replies())
    ends.push_back(
        {.choice = ends.size(), .finish = reply.finish, .stop_string = reply.stop_string});
  if (ends.size() > 1) return ends;

  held_ = composition_->answer(generation_->replies().front().message());
  const Message visible = replies_.front().message();
  if (ends.front().finish != Finish::kToolCalls || !visible.tool_calls.empty()) return ends;
  if (ended_->record.usage.completion_tokens >= request_->max_tokens)
    return {{.finish = Finish::kLength}};
  needs_gap_ = !visible.content.empty();
  for (const bool may_withdraw : {true, false}) {
    try {
      start_round();
      return {};
    } catch (const ContextOverflow&) {
      if (may_withdraw) composition_->withdraw();
    }
  }
  return {{.finish = Finish::kContextFull}};
}

// Before the client can know that it has ended.
void Exchange::conclude() {
  if (std::exchange(concluded_, true)) return;
  const Usage usage = ended_->record.usage;
  ended_->record.owner = page_owner(*request_);
  ended_->record.layout = insight::brief_layout(composition_->report());
  local_.observer.observe(std::move(*ended_));
  ended_ = {.record = {.usage = usage}};
}

void Exchange::wait(const std::function<bool()>& client_gone) {
  if (!run([](const std::vector<Delta>&) { return true; }, client_gone))
    throw RequestError(Fault::kClientGone, "", "the client closed its connection");
}

Usage Exchange::usage() const {
  if (!composition_) return generation_->usage();
  Usage usage = ended_ ? ended_->record.usage : Usage();
  if (is_running_ && ended_) usage.add_round(generation_->usage());
  if (is_running_ && !ended_) usage = generation_->usage();
  usage.comparison = comparison_;
  usage.summaries = summaries_;
  return usage;
}

Prompt first_prompt(LocalModel& local, const std::string& tenant, const Request& request) {
  compose::Settings settings = local.composer.settings();
  if (!compose::Composition::is_needed(request, settings)) return request.prompts.front();
  const std::string cache_namespace = cache_namespace_of(tenant, request.cache_salt);
  compose::Composition composition(request, std::move(settings),
                                   local.composer.memory(tenant, cache_namespace, std::nullopt));
  composition.recall_summary(summarizer_of(local, cache_namespace));
  return std::move(composition.next_request().prompts.front());
}

}  // namespace reprise
