// The targets that read what clients and models say.
#include <fstream>
#include <stdexcept>

#include "base/files.h"
#include "compose/composition.h"
#include "fuzz/targets.h"
#include "gateway/miss_explainer.h"
#include "logs/log_reader.h"
#include "logs/turn_explainer.h"
#include "prompt/prompt_builder.h"
#include "prompt/reply_grammar.h"
#include "protocol/anthropic_request.h"
#include "protocol/any_prompt.h"
#include "protocol/openai_request.h"
#include "protocol/question.h"
#include "protocol/responses_request.h"
#include "support/real_templates.h"
#include "support/tiny_model.h"

namespace reprise::fuzz {
namespace {

constexpr std::array kPaths = {"/v1/chat/completions", "/v1/messages", "/v1/responses",
                               "/v1beta/models/m:generateContent", "/v1/completions"};
constexpr std::array kBodies = {
    R"({"model": "gpt-4.1", "messages": [{"role": "system", "content": "Now: 2026-12-31 09:41\nRules."},
      {"role": "user", "content": [{"type": "text", "text": "Hi", "cache_control": {"type": "ephemeral"}},
        {"type": "image_url", "image_url": {"url": "data:,"}}], "reprise": {"sources": [{"id": "b", "text": "B"}]}},
      {"role": "assistant", "content": null, "reasoning_content": "Hm", "tool_calls": [{"id": "1", "type": "function",
        "function": {"name": "f", "arguments": "{\"a\": 1}"}}]}, {"role": "tool", "tool_call_id": "1", "content": "ok"}],
      "tools": [{"type": "function", "function": {"name": "f", "strict": true, "description": "F", "parameters":
        {"type": "object", "properties": {"a": {"type": "integer"}, "b": {"$ref": "#/$defs/b"}}, "required": ["a"],
        "$defs": {"b": {"enum": ["x"]}}}}}, {"type": "function", "defer_loading": true, "function": {"name": "g"}}],
      "tool_choice": {"type": "function", "function": {"name": "f"}}, "stop": ["x"], "n": 2, "seed": 1, "logit_bias": {"1": 2},
      "response_format": {"type": "json_schema", "json_schema": {"name": "s", "schema": {"type": "object"}}},
      "max_tokens": 5, "logprobs": true, "top_logprobs": 2, "chat_template_kwargs": {"a": 1}, "cache_salt": "s",
      "reprise": {"sources": [{"id": "a", "text": "A"}], "source_order": "given", "volatile": {"now": "1"}, "reuse": "blend"}})",
    R"({"model": "claude-sonnet-4-5", "max_tokens": 5, "system": [{"type": "text", "text": "S", "cache_control":
        {"type": "ephemeral", "ttl": "1h"}}], "messages": [{"role": "user", "content": [{"type": "document", "source":
        {"type": "text", "data": "D"}}, {"type": "search_result", "title": "T", "source": "s", "content": [{"type": "text", "text": "R"}]}]},
      {"role": "assistant", "content": [{"type": "compaction", "content": "C"}, {"type": "thinking", "thinking": "Hm", "signature": ""},
        {"type": "tool_use", "id": "1", "name": "f", "input": {"a": 1}}]}, {"role": "user", "content": [{"type": "tool_result",
        "tool_use_id": "1", "is_error": true, "content": [{"type": "text", "text": "no"}, {"type": "tool_reference", "tool_name": "g"}]}]}],
      "tools": [{"name": "f", "input_schema": {"type": "object"}}, {"name": "g", "defer_loading": true, "input_schema": {}}],
      "tool_choice": {"type": "any"}, "thinking": {"type": "enabled", "budget_tokens": 1024}, "stop_sequences": ["x"]})",
    R"({"model": "gpt-5", "instructions": "S", "input": [{"role": "user", "content": [{"type": "input_text", "text": "Hi"}]},
      {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Hm"}]}, {"type": "function_call", "call_id": "1", "name": "f",
        "arguments": "{}"}, {"type": "function_call_output", "call_id": "1", "output": "ok"}, {"type": "custom_tool_call",
        "call_id": "2", "name": "c", "input": "x"}, {"type": "custom_tool_call_output", "call_id": "2", "output": "ok"}],
      "tools": [{"type": "function", "name": "f", "parameters": {}}, {"type": "custom", "name": "c"},
        {"type": "namespace", "name": "n", "tools": [{"type": "function", "name": "g"}]}], "tool_choice": "required",
      "text": {"format": {"type": "json_object"}}, "reasoning": {"effort": "low"}, "max_output_tokens": 16})",
    R"({"systemInstruction": {"parts": [{"text": "S"}]}, "contents": [{"role": "user", "parts": [{"text": "Hi"}]},
      {"role": "model", "parts": [{"functionCall": {"name": "f", "args": {}}}]}, {"role": "user", "parts": [{"functionResponse":
        {"name": "f", "response": {}}}]}], "tools": [{"functionDeclarations": [{"name": "f"}]}]})",
    R"({"prompt": [[1, 2, 3], "text"], "echo": true, "logprobs": 1, "max_tokens": 2})"};

constexpr std::array kLogs = {
    R"([{"type": "user", "sessionId": "s", "uuid": "1", "timestamp": "2026-12-31T09:41:00Z", "message": {"content": "Hi"}},
      {"type": "assistant", "sessionId": "s", "isSidechain": true, "parentUuid": "1", "message": {"id": "m", "model": "claude",
        "usage": {"input_tokens": 900, "cache_read_input_tokens": 5}}}, {"type": "system", "sessionId": "s", "subtype": "compact_boundary"}])",
    R"([{"type": "session_meta", "payload": {"id": "s", "forked_from_id": "t"}}, {"type": "turn_context", "payload": {"model": "gpt-5"}},
      {"type": "event_msg", "payload": {"type": "token_count", "info": {"last_token_usage": {"input_tokens": 900}}}}])",
    R"([{"type": "session", "id": "s"}, {"type": "message", "id": "1", "message": {"role": "assistant", "timestamp": 1e12,
      "usage": {"input": 900, "cacheRead": 5}}}, {"type": "compaction", "parentId": "1"}])",
    R"({"data": [{"call_type": "acompletion", "request_id": "1", "startTime": 1e9, "messages": [{"role": "user", "content": "Hi"}],
      "metadata": {"usage_object": {"prompt_tokens": 9}}}, {"type": "GENERATION", "id": "1", "input": [{"role": "user", "content": "Hi"}],
      "usageDetails": {"input": 9, "input_cached_tokens": 5}}]})",
    R"({"resourceSpans": [{"scopeSpans": [{"spans": [{"spanId": "1", "attributes": [{"key": "gen_ai.usage.input_tokens", "value":
      {"intValue": "9"}}, {"key": "gen_ai.prompt.0.content", "value": {"arrayValue": {"values": [{"stringValue": "Hi"}]}}}]},
      {"name": "chat", "attributes": {"gen_ai.tool.definitions": [{"name": "f"}], "gen_ai.input.messages": [{"role": "user",
        "parts": [{"type": "text", "content": "Hi"}, {"type": "tool_call", "name": "f"}, {"type": "tool_call_response"}]}]}}]}]}]})",
    R"({"log": {"entries": [{"request": {"method": "POST", "url": "/v1/completions", "headers": [{"name": "User-Agent", "value": "a"}],
      "postData": {"text": "{\"prompt\": \"Hi\"}"}}, "response": {"status": 200, "content": {"encoding": "base64", "text": "e30="}}}]}})",
    R"([{"custom_id": "1", "params": {"messages": []}}, {"custom_id": "1", "result": {"type": "succeeded", "message":
      {"usage": {"input_tokens": 9}}}}, {"custom_id": "2", "response": {"body": {"created": 1e9}}}])"};

Request read_as(Api api, Json& body) {
  if (api == Api::kChat) return openai::read_chat_request(body, {});
  if (api == Api::kMessages) return anthropic::read_request(body, {});
  if (api == Api::kCompletions) return openai::read_completion_request(body, {});
  responses::input_items(body);
  return responses::read_request(body, Json::array(), {});
}

void serve(Api api, Json body) {
  static const testing::TinyFile file;
  static const Model model(file.path());
  static const PromptBuilder builder(model, 16384, [] { return 0; });
  Request request = read_as(api, body);
  if (const compose::Settings settings{.stabilize = true};
      compose::Composition::is_needed(request, settings))
    request = compose::Composition(request, settings).next_request();
  for (const Prompt& prompt : request.prompts) {
    const BuiltPrompt built = builder.build(prompt, "");
    if (needs_grammar(request))
      reply_grammar(request, builder.format(), model.tokenizer.markers(), built.start);
  }
}

void run_request(std::string_view input) {
  const Json body = parse_json(input);
  if (!body.is_object()) return;
  for (const char* path : kPaths) {
    const Api api = *api_of(path);
    read_question(api, body);
    try {
      Json copy = body;
      read_foreign_prompt(api, copy);
      if (api != Api::kGemini) serve(api, body);
    } catch (const RequestError&) {  // NOLINT(bugprone-empty-catch): it may be another API's.
    }
  }
}

void run_log(std::string_view input) {
  static const insight::Prices prices("");
  static const TemporaryFolder folder;
  const std::string path = folder.path() / "log";
  std::ofstream(path) << input;
  MissExplainer prompts(prices, 1 << 20);
  logs::TurnExplainer turns;
  const auto take = [&](logs::Entry entry) {
    insight::Record record{.time = entry.time, .model = entry.model};
    if (entry.reported) record.usage = entry.reported->usage;
    if (entry.turn) turns.explain(entry.key, *entry.turn, record);
    if (entry.body.is_null()) return;
    record_json(prompts.explain({"1", entry.api, entry.model, std::move(entry.body), entry.reported,
                                 likely_provider(entry.api, entry.model)}));
  };
  logs::read_logs({{path}}, {take, [](auto&&...) {}, [](size_t) {}});
}

std::string parts_of(const ReplyFormat& format, std::string_view reply, size_t piece) {
  static const std::vector<Tool> tools{
      {.name = "f",
       .parameters =
           parse_json(R"({"properties": {"a": {"type": "string"}, "b": {"type": "integer"}}})")}};
  ReplyParser parser(format, tools, ReplyParser::Start::kFresh, false);
  Delta delta;
  for (size_t at = 0; at < reply.size(); at += piece) parser.feed(reply.substr(at, piece), delta);
  parser.finish(false, delta);
  std::string text;
  for (const Part& part : delta.parts)
    text += fmt::format("|{}{}{}{}", static_cast<int>(part.kind), part.text, part.call.name,
                        dump_json(part.call.arguments));
  return text;
}

void run_reply(std::string_view reply) {
  for (const std::string& name : testing::varied_template_names()) {
    const ReplyFormat& format = testing::traits_of_template(name).format;
    if (parts_of(format, reply, reply.size()) != parts_of(format, reply, 1 + (reply.size() % 3)))
      throw std::logic_error(fmt::format("{} reads it otherwise in pieces", name));
  }
}

}  // namespace

Target requests() {
  return {run_request, {kBodies.begin(), kBodies.end()}};
}

Target logs() {
  Target target{run_log, {kLogs.begin(), kLogs.end()}};
  const Json usage = parse_json(R"({"usage": {"prompt_tokens": 2000, "input_tokens": 2000,
      "cache_read_input_tokens": 0, "prompt_tokens_details": {"cached_tokens": 0}}})");
  for (size_t i = 0; i < kPaths.size(); ++i) {
    const Json line = {{"path", kPaths[i]}, {"body", parse_json(kBodies[i])}, {"response", usage}};
    target.seeds.push_back(dump_json(Json::array({line, line})));
  }
  return target;
}

Target replies() {
  Target target{run_reply};
  for (const std::string& name : testing::varied_template_names()) {
    const CallFormat& calls = testing::traits_of_template(name).format.calls;
    const ToolCall call{.name = "f",
                        .arguments = parse_json(R"({"a": "x", "b": 1, "c": [null, {"d": true}]})")};
    target.seeds.push_back("<think>Hm.</think> Sure. " + write_calls(calls, {&call, 1}));
  }
  return target;
}

}  // namespace reprise::fuzz
