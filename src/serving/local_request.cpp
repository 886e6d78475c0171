#include "serving/local_request.h"

#include <algorithm>
#include <utility>

#include "base/digest.h"
#include "base/error.h"

namespace reprise {
namespace {

// A summariser that only counts tokens, which is enough to recall a stored summary.
compose::Summarizer counting_summarizer(const ServedModel& served,
                                        const std::string& cache_namespace) {
  const size_t context = served.runtime.context();
  return {served.name, context,
          [&served, cache_namespace, context](const Conversation& conversation) {
            try {
              return served.prompts.count(conversation, cache_namespace);
            } catch (const ContextOverflow&) {
              return context + 1;
            }
          }};
}

[[noreturn]] void throw_client_gone() {
  throw RequestError(Fault::kClientGone, "", "the client closed its connection");
}

}  // namespace

LocalRequest::LocalRequest(ServedModel& served, std::shared_ptr<const Request> request,
                           RequestOrigin origin)
    : served_(served), request_(std::move(request)), origin_(std::move(origin)) {
  served.runtime.check_queue(origin_.tenant);
  Composer& composer = served.services.composer;
  compose::Settings settings = composer.settings();
  if (!compose::Composition::is_needed(*request_, settings)) {
    generate(request_);
    return;
  }
  for (size_t choice = 0; choice < request_->choices; ++choice) replies_.push_back({choice});
  const std::string cache_namespace = cache_namespace_of(origin_.tenant, request_->cache_salt);
  settings.embed = composer.embed_for(origin_.tenant, cache_namespace);
  loop_.emplace(static_cast<Backend&>(*this), *request_, std::move(settings),
                composer.memory(origin_.tenant, cache_namespace, page_owner(*request_)));
  loop_->start_unless_summary_is_due();
}

LocalRequest::~LocalRequest() {
  generation_.reset();
  if (stats_) report();
}

void LocalRequest::generate(std::shared_ptr<const Request> request) {
  generation_.emplace(served_, std::move(request), origin_,
                      [this](RequestStats stats, std::shared_ptr<const PromptTrace> trace) {
                        traces_.push_back(std::move(trace));
                        if (stats_) return stats_->add_round(stats);
                        stats_ = std::move(stats);
                        if (!loop_) report();
                      });
}

compose::Summarizer LocalRequest::summarizer() {
  compose::Summarizer summarizer =
      counting_summarizer(served_, cache_namespace_of(origin_.tenant, request_->cache_salt));
  summarizer.write = std::bind_front(&LocalRequest::write_summary, this);
  return summarizer;
}

// A summary has a record of its own in the ledger, and is no part of a conversation.
std::string LocalRequest::write_summary(Conversation conversation, size_t max_tokens) {
  auto request = std::make_shared<Request>();
  request->prompts.emplace_back(std::move(conversation));
  request->max_tokens = max_tokens;
  request->sampling.temperature = 0;
  request->tool_choice.mode = ToolChoice::Mode::kNone;
  request->cache_salt = request_->cache_salt;
  request->owner = page_owner(*request_);
  const RequestOrigin origin{random_hex(origin_.id.size()), origin_.tenant, origin_.client,
                             Clock::now()};
  Generation generation(served_, std::move(request), origin,
                        [this](RequestStats stats, const auto& /*trace*/) {
                          stats.record.layout = {{"summary_for", origin_.id}};
                          served_.telemetry.report(std::move(stats), {});
                        });
  // The client gets keep-alives meanwhile, and none of the text.
  if (!generation.run([&](const auto& /*deltas*/) { return deliver_({}); }, client_gone_))
    throw_client_gone();
  summaries_.push_back(generation.usage());
  return generation.replies().front().message().content;
}

void LocalRequest::start_round(Request request, size_t index) {
  if (index > 0) request.compare_with.reset();
  needs_gap_ = !replies_.front().message().content.empty();
  generate(std::make_shared<Request>(std::move(request)));
}

std::optional<ToolLoop::Round> LocalRequest::finish_round() {
  if (!generation_->run(std::bind_front(&LocalRequest::pass_on, this), client_gone_))
    return std::nullopt;
  const Delta& reply = generation_->replies().front();
  return {{reply.message(), reply.finish == Finish::kToolCalls,
           generation_->usage().completion_tokens}};
}

// Leaves out the server's own calls, and any finish, since another round may follow.
bool LocalRequest::pass_on(const std::vector<Delta>& deltas) {
  std::vector<Delta> shown;
  for (const Delta& delta : deltas) {
    Delta next{delta.choice, std::exchange(held_, {}), delta.scores};
    for (Part part : delta.parts) {
      if (part.kind == Part::Kind::kCall && loop_->composition().is_own(part.call)) continue;
      if (part.kind == Part::Kind::kText && std::exchange(needs_gap_, false))
        part.text.insert(0, "\n\n");
      next.add(std::move(part));
    }
    if (next.empty()) continue;
    replies_[next.choice].append(next);
    if (request_->stream) replies_[next.choice].scores.clear();
    shown.push_back(std::move(next));
  }
  return deliver_(shown);
}

void LocalRequest::show(const std::vector<Part>& parts) {
  held_ = parts;
}

std::vector<Message> LocalRequest::visible_replies() {
  std::vector<Message> messages(replies_.size());
  std::ranges::transform(replies_, messages.begin(), &Delta::message);
  return messages;
}

bool LocalRequest::run(const Generation::Deliver& deliver,
                       const std::function<bool()>& client_gone) {
  if (!loop_) return generation_->run(deliver, client_gone);
  deliver_ = deliver;
  client_gone_ = client_gone;
  const ToolLoop::End end = loop_->run();
  if (end == ToolLoop::End::kAbandoned) return false;
  std::vector<Delta> last = last_deltas(end);
  last.front().parts = std::exchange(held_, {});
  for (const Delta& delta : last) replies_[delta.choice].append(delta);
  if (end == ToolLoop::End::kCompacted) {
    stats_ = origin_.new_stats(served_.name, *request_);
    stats_->total_ms = milliseconds_since(origin_.received);
    stats_->log_fields = "prompt=0";
  }
  report();
  return deliver(last);
}

std::vector<Delta> LocalRequest::last_deltas(ToolLoop::End end) {
  if (end == ToolLoop::End::kCompacted) return {{.finish = Finish::kCompacted}};
  if (end == ToolLoop::End::kLength) return {{.finish = Finish::kLength}};
  if (end == ToolLoop::End::kContextFull) return {{.finish = Finish::kContextFull}};
  std::vector<Delta> last;
  for (const Delta& reply : generation_->replies())
    last.push_back(
        {.choice = last.size(), .finish = reply.finish, .stop_string = reply.stop_string});
  return last;
}

// Is called before the client can know that the request has ended, so its record is found at once.
void LocalRequest::report() {
  if (std::exchange(is_reported_, true)) return;
  if (loop_) stats_->record.layout = insight::brief_layout(loop_->composition().report());
  if (const Conversation* given = request_->conversation(); given && !given->left_out.empty())
    stats_->record.layout["left_out"] = given->brief_left_out();
  const std::shared_ptr<const PromptTrace> last = traces_.empty() ? nullptr : traces_.back();
  served_.telemetry.report(*stats_, std::move(traces_));
  if (last && last->reply && request_->choices == 1) served_.next_turn.prepare(origin_.id, last);
}

void LocalRequest::check_images() {
  if (generation_) generation_->check_images();
}

void LocalRequest::wait(const std::function<bool()>& client_gone) {
  if (!run([](const std::vector<Delta>&) { return true; }, client_gone)) throw_client_gone();
}

Usage LocalRequest::usage() const {
  Usage usage = stats_ ? stats_->record.usage : Usage();
  if (generation_ && !stats_) usage = generation_->usage();
  if (generation_ && stats_ && !generation_->has_ended()) usage.add_round(generation_->usage());
  usage.summaries = summaries_;
  return usage;
}

Prompt first_prompt(ServedModel& served, const std::string& tenant, const Request& request) {
  compose::Settings settings = served.services.composer.settings();
  if (!compose::Composition::is_needed(request, settings)) return request.prompts.front();
  const std::string cache_namespace = cache_namespace_of(tenant, request.cache_salt);
  settings.embed = served.services.composer.embed_for(tenant, cache_namespace);
  compose::Composition composition(
      request, std::move(settings),
      served.services.composer.memory(tenant, cache_namespace, std::nullopt));
  composition.recall_summary(counting_summarizer(served, cache_namespace));
  return std::move(composition.next_request().prompts.front());
}

}  // namespace reprise
