#include "gateway/miss_explainer.h"

#include <algorithm>
#include <utility>

#include "base/text.h"
#include "protocol/any_prompt.h"
#include "protocol/upstream/blocks.h"

namespace reprise {
namespace {

// Volatile values are a part of their own, which ends the last message before any prefilled reply.
void drop_volatile_part(Conversation& conversation) {
  Message& last = conversation.messages.rbegin()[conversation.continues ? 1 : 0];
  if (last.sources.empty()) return;
  last.content.resize(std::max<size_t>(last.sources.back().offset, 1) - 1);
  last.sources.pop_back();
  if (last.content.empty() && !conversation.continues && conversation.messages.size() > 1)
    conversation.messages.pop_back();
}

}  // namespace

std::string likely_provider(Api api, const std::string& model) {
  if (api == Api::kMessages) return "anthropic";
  return api == Api::kGemini || lowercase(model).find("gemini") != std::string::npos ? "gemini"
                                                                                     : "openai";
}

size_t estimated_tokens(size_t bytes) {
  return ceil_div(bytes, 4);
}

insight::Record MissExplainer::explain(CompletedRequest completed, insight::Record record) {
  ForeignPrompt foreign = read_foreign_prompt(completed.api, completed.body);
  if (completed.has_volatile_suffix) drop_volatile_part(std::get<Conversation>(foreign.prompt));
  const std::optional<ReportedUsage>& reported = completed.reported;
  record.id = completed.id;
  record.time = completed.started_ms;
  record.model = completed.model;
  record.estimated = !reported || !reported->has_cached;

  // What a stored response holds is not in the request, so that one is only counted.
  const bool is_partial = !member(completed.body, "previous_response_id").is_null() ||
                          !member(completed.body, "conversation").is_null() ||
                          continues_thread(completed.body);
  const std::string scope =
      is_partial ? "alone " + record.id : completed.account + " salt " + foreign.cache_salt;
  record.upstream = {{"provider", completed.provider}, {"expected_cached_tokens", nullptr}};
  insight::Logged logged;
  if (reported) logged.prompt_tokens = reported->usage.prompt_tokens;
  // Most logs have no usage, and so nothing to compare a forecast with.
  has_usage_ |= reported.has_value();
  if (has_usage_ && !is_partial) {
    const insight::ProviderRules rules =
        insight::provider_rules(completed.provider, completed.model);
    const PromptShape shape = shape_of(completed.api, completed.model, completed.body);
    const insight::Forecast forecast =
        cache_.take(rules, shape,
                    {scope, logged.prompt_tokens.value_or(estimated_tokens(shape.bytes())),
                     completed.started_ms.value_or(0), completed.answered_ms});
    if (reported) record.upstream["expected_cached_tokens"] = forecast.usage.cached_tokens;
    if (!record.estimated) logged.unused = forecast.miss(rules, reported->usage.cached_tokens);
  }
  insight::Diagnosis diagnosis = diagnoser_.estimate(
      {record.id, scope, foreign.prompt, foreign.settings, std::nullopt, completed.owner},
      std::move(logged));
  Usage& usage = record.usage = reported ? reported->usage : Usage{diagnosis.prompt_tokens};
  if (record.estimated)
    usage.cached_tokens =
        std::min(diagnosis.cached_tokens, usage.prompt_tokens - usage.written_tokens);
  std::move(diagnosis).fill(record);
  if (!foreign.cache_salt.empty()) record.title.clear();
  for (const Usage& summary : usage.summaries) {
    record.upstream["compactions"].push_back(
        {{"prompt_tokens", summary.prompt_tokens}, {"output_tokens", summary.completion_tokens}});
  }
  if (record.miss) {
    record.miss->lost_tokens =
        std::min(record.miss->lost_tokens, usage.prompt_tokens - usage.cached_tokens);
    // A full hit still computes its last token.
    if (record.miss->lost_tokens == 0 || usage.cached_tokens + 1 == usage.prompt_tokens)
      record.miss.reset();
  }
  record.costs = prices_.costs(record.model, usage, record.miss ? record.miss->lost_tokens : 0);
  return record;
}

}  // namespace reprise
