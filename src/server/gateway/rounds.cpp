#include "server/gateway/rounds.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "base/text.h"
#include "protocol/any_prompt.h"
#include "protocol/caches.h"
#include "protocol/gemini_request.h"
#include "protocol/layout_field.h"
#include "protocol/responses_request.h"
#include "protocol/upstream/blocks.h"
#include "server/gateway/auditor.h"

namespace reprise {
namespace {

Json no_call(Api api) {
  return api == Api::kMessages ? Json{{"type", "none"}} : Json("none");
}

std::string forced_name(const Json& body) {
  const Json& choice = member(body, "tool_choice");
  const Json& name = member(choice.contains("function") ? choice.at("function") : choice, "name");
  return name.is_string() ? name.get<std::string>() : "";
}

// With all that the cache depends on, and without what would keep the reply from being plain text.
void ask_for_plain_text(Api api, Json& body) {
  for (const char* key : {"stream", "stream_options", "n", "stop", "stop_sequences",
                          "response_format", "output_format", "toolConfig", "background"})
    body.erase(key);
  for (const char* key : {"text", "output_config"}) {
    if (member(body, key).is_object()) body[key].erase("format");
  }
  for (const char* key : {"responseMimeType", "responseSchema", "responseJsonSchema",
                          "maxOutputTokens", "stopSequences"}) {
    if (member(body, "generationConfig").is_object()) body["generationConfig"].erase(key);
  }
  constexpr size_t kLeastTokens = 4096;  // Reasoning counts too.
  for (const char* key : {"max_tokens", "max_completion_tokens", "max_output_tokens"}) {
    if (member(body, key).is_number() && body[key] < kLeastTokens) body[key] = kLeastTokens;
  }
  if (api == Api::kResponses) body["store"] = false;
  // At Anthropic, another choice loses the cache.
  if (api == Api::kMessages && member(member(body, "tool_choice"), "type") != "auto")
    body.erase("tool_choice");
  if ((api == Api::kChat || api == Api::kResponses) && !member(body, "tools").empty())
    body["tool_choice"] = no_call(api);
}

Json reply_json(Leg& leg) {
  const std::string text = leg.all_bytes();
  try {
    return parse_json(text);
  } catch (const Error& error) {
    throw upstream_failure(NetworkError("its reply is not JSON: {}", error.what()));
  }
}

}  // namespace

Request Rounds::read(Api api, Json& body) {
  const Field fields(body);
  Request request{.blend = read_blend(fields["reprise"]), .layout = read_layout(fields["reprise"])};
  Conversation conversation = read_foreign_conversation(api, body);
  if (conversation.messages.empty()) fields[list_key(api)].refuse("must have at least one message");
  // Nothing can come before what either of these holds.
  if (caches::read_handle_id(fields) || gemini::either(fields, "cachedContent"))
    conversation.handle_messages = 0;

  // We cannot go on from several replies, one that is begun, or one that the provider adds to a
  // conversation of its own.
  const bool has_rounds = api != Api::kGemini && !conversation.continues &&
                          member_or<Json>(body, "n", 1) == 1 &&
                          member(body, "background") != true && !fields["conversation"];
  request.layout.skill_tool &= has_rounds;
  request.layout.router &= has_rounds || has_own_fields(api, body);
  if (api == Api::kChat && has_rounds) {
    if (const std::string name = forced_name(body); !name.empty())
      request.tool_choice.names = {name};
  } else {
    if (const Field search = fields["reprise"]["tool_search"]; search && api != Api::kChat)
      search.refuse("is for Chat Completions here; in this API, the provider finds deferred tools",
                    Fault::kUnsupported);
    for (Tool& tool : conversation.tools) tool.loading = Tool::Loading::kUpFront;
    if (api == Api::kChat) list_deferred_tools(body);
  }
  request.prompts.emplace_back(std::move(conversation));
  return request;
}

Rounds::Rounds(Api api, std::string id, Json body, const Request& request,
               compose::Settings settings, compose::Memory memory, Dispatch dispatch)
    : api_(api),
      id_(std::move(id)),
      model_(model_of("", body)),
      stores_(member(body, "store") != false),
      dispatch_(std::move(dispatch)),
      dispatcher_(request.conversation()->tools),
      memory_(std::move(memory)),
      composition_(request, std::move(settings), memory_),
      rewriter_(api, std::move(body), *request.conversation()) {
  for (const compose::Moved& moved : std::views::reverse(composition_.moved()))
    rewriter_.remove_text(moved.path, moved.offset, moved.text);
}

Json Rounds::written(const Conversation& laid_out) const {
  Json body = rewriter_.write(laid_out);
  for (const Tool& tool : laid_out.tools) {
    if (composition_.is_own({.name = tool.name})) add_listed_tool(api_, tool, body);
  }
  dispatcher_.wrap(body);
  return body;
}

compose::Summarizer Rounds::summarizer() {
  constexpr size_t kAnyContext = size_t{1} << 40U;
  return {
      model_, kAnyContext,
      [this](const Conversation& prompt) {
        return estimated_tokens(shape_of(api_, "", written(prompt)));
      },
      [this](Conversation prompt, size_t most) { return write_summary(std::move(prompt), most); }};
}

Json Rounds::first_body() {
  composition_.recall_summary(summarizer());
  return written(*composition_.next_request().conversation());
}

HttpResponse Rounds::answer() try {
  composition_.summarize(summarizer());
  const bool is_read = composition_.has_own_tools() || dispatcher_.is_needed();
  Sent sent = next_round(is_read);
  if (!is_read || !sent.leg->is_ok()) return Leg::relay(sent.leg, sent.hides_usage);
  splicer_ = new_splicer();
  if (!sent.leg->has_events()) return splice_whole(std::move(sent));
  HttpResponse response = sent.leg->head();
  response.stream = [self = shared_from_this(), sent](const HttpResponse::Send& send) {
    const auto fail = [&](const RequestError& error) {
      send(error_event(self->api_, error, self->id_));
    };
    try {
      self->splice_stream(sent, send);
    } catch (const RequestError& error) {
      fail(error);
    } catch (const std::exception& error) {
      fail(upstream_failure(NetworkError("its stream cannot be read: {}", error.what())));
    }
  };
  return response;
} catch (const Refusal& refusal) {
  return Leg::relay(refusal.leg);
} catch (const Json::exception& error) {
  throw upstream_failure(NetworkError("its reply cannot be read: {}", error.what()));
}

// Providers do not go on from a reply that is begun, and count their own reasoning in a limit.
std::string Rounds::write_summary(Conversation conversation, size_t most) {
  conversation.messages.pop_back();
  conversation.continues = false;
  conversation.messages.back().content +=
      fmt::format(" Call no tool, and write at most {} words.", most / 2);
  Json body = written(conversation);
  ask_for_plain_text(api_, body);
  const Sent sent = dispatch_({.body = std::move(body),
                               .layout = {{"summary_for", id_}},
                               .is_read = true,
                               .is_summary = true});
  if (!sent.leg->is_ok()) throw Refusal(sent.leg);
  const Json reply = reply_json(*sent.leg);
  Json items;
  if (api_ == Api::kGemini) {
    items = Json::array({reply.at("candidates").at(0).at("content")});
  } else {
    const std::unique_ptr<Splicer> splicer = new_splicer();
    splicer->take_whole(reply);
    items = splicer->end_round();
  }
  std::string summary = message_of(std::move(items)).content;
  if (trim(summary).empty())
    throw upstream_failure(NetworkError("it wrote no summary, so no message is left out"));
  return summary;
}

Rounds::Sent Rounds::next_round(bool is_read) {
  const Request request = composition_.next_request();
  Json body = written(*request.conversation());
  if (rounds_ > 0 && composition_.is_own({.name = forced_name(body)})) body.erase("tool_choice");
  if (rounds_ == compose::kMostRounds) body["tool_choice"] = no_call(api_);
  Json layout = composition_.report();
  if (rounds_ > 0) layout["round_of"] = id_;
  return dispatch_({std::move(body), request.conversation()->passing > 0, std::move(layout),
                    rounds_++ == 0, is_read, false, request.blend.has_value()});
}

std::unique_ptr<Splicer> Rounds::new_splicer() const {
  Splicer::Calls calls{
      [this](const Json& name) { return name.is_string() && composition_.is_own({.name = name}); },
      [this](Json& call) { dispatcher_.unwrap(call); }};
  if (api_ == Api::kMessages) return messages_splicer(std::move(calls));
  if (api_ == Api::kResponses) return responses_splicer(std::move(calls), stores_);
  return chat_splicer(std::move(calls));
}

Message Rounds::message_of(Json items) const {
  Json body = {{list_key(api_), items}};
  std::vector<Message> messages = read_foreign_conversation(api_, body).messages;
  Message message = messages.empty() ? Message() : std::move(messages.back());
  message.role = Role::kAssistant;
  message.native = std::move(items);
  return message;
}

// Returns whether another follows.
bool Rounds::end_round() {
  Message reply = message_of(splicer_->end_round());
  const bool is_all_ours =
      !reply.tool_calls.empty() && std::ranges::all_of(reply.tool_calls, [&](const ToolCall& call) {
        return composition_.is_own(call);
      });
  composition_.answer(std::move(reply));
  if (is_all_ours && splicer_->awaits_results() && rounds_ <= compose::kMostRounds) return true;
  composition_.remember(message_of(splicer_->visible_items()));
  if (stores_ && splicer_->last_id().is_string()) note_stored();
  return false;
}

// The client may know the response by another id, and knows nothing of our calls that await
// results.
void Rounds::note_stored() {
  Conversation conversation = *composition_.next_request().conversation();
  conversation.drop_passing();
  Json results = Json::array();
  for (const Message& message : std::views::reverse(conversation.messages)) {
    if (message.role != Role::kTool || !message.is_settled) break;
    results.push_back({{"type", "function_call_output"},
                       {"call_id", message.tool_call_id},
                       {"output", message.content}});
  }
  const Json shown = member(splicer_->whole(), "id");
  if (shown != splicer_->last_id() || !results.empty())
    memory_.add("response " + dump_json(shown),
                {{"id", splicer_->last_id()}, {"results", results}});
}

bool Rounds::resume_stored(const compose::Memory& memory, Json& body) {
  const Json& previous = member(body, "previous_response_id");
  const std::optional<Json> note =
      previous.is_string() ? memory.find("response " + dump_json(previous)) : std::nullopt;
  if (!note) return false;
  body["previous_response_id"] = note->at("id");
  Json& input = responses::input_items(body);
  input.insert(input.begin(), note->at("results").begin(), note->at("results").end());
  return true;
}

HttpResponse Rounds::splice_whole(Sent sent) {
  while (true) {
    splicer_->take_whole(reply_json(*sent.leg));
    if (!end_round()) break;
    sent = next_round(true);
    if (!sent.leg->is_ok()) throw Refusal(sent.leg);
  }
  HttpResponse response = sent.leg->head();
  response.relayed = dump_json(splicer_->whole());
  return response;
}

void Rounds::splice_stream(Sent sent, const HttpResponse::Send& send) {
  while (true) {
    bool has_finish = false;
    while (const std::optional<Event> event = sent.leg->next_event()) {
      if (event->is_error()) {
        send(event->text);
        return;
      }
      has_finish |= event->ends_choice();
      if (!(sent.hides_usage && event->is_only_usage()) && !send(splicer_->take_event(*event)))
        return;
    }
    if (!has_finish) throw upstream_failure(NetworkError("its stream was cut short"));
    if (!end_round()) break;
    sent = next_round(true);
    if (sent.leg->is_ok() && sent.leg->has_events()) continue;
    const Json refusal = reply_json(*sent.leg);
    if (!member(refusal, "error").is_object())
      throw upstream_failure(
          NetworkError("it answered a later round with {}", sent.leg->head().status));
    send(error_event(api_, refusal));
    return;
  }
  send(splicer_->stream_end());
}

}  // namespace reprise
