#include "gateway/rounds.h"

#include <algorithm>
#include <iterator>
#include <ranges>
#include <utility>

#include "base/digest.h"
#include "base/text.h"
#include "compose/skill_snapshot.h"
#include "gateway/auditor.h"
#include "protocol/any_prompt.h"
#include "protocol/caches.h"
#include "protocol/gemini_request.h"
#include "protocol/layout_field.h"
#include "protocol/responses_request.h"
#include "protocol/upstream/blocks.h"
#include "protocol/upstream/thinking.h"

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
                          "response_format", "output_format", "toolConfig", "background", "thread"})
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

// A continuation may not have a system prompt or tools, and what starts it may have to be results.
// So the request's Skills and sources go with its last input.
void lay_out_as_continuation(Conversation& conversation, LayoutOptions& layout) {
  layout.router = false;
  layout.compaction.threshold = 0;
  const auto inputs = std::views::reverse(conversation.messages);
  const auto last = std::ranges::find_if(
      inputs, [](const Message& message) { return message.role != Role::kAssistant; });
  Extras& given = conversation.extras;
  conversation.handle_messages = 0;
  if (last == inputs.end()) return;
  if (last->extras.path.empty()) last->extras.path = given.path;
  std::ranges::move(std::exchange(given.skills, {}), std::back_inserter(last->extras.skills));
  std::ranges::move(std::exchange(given.documents, {}), std::back_inserter(last->extras.documents));
}

bool has_named_skills(const compose::SkillSet& set, const Extras& extras) {
  return std::ranges::all_of(extras.skills, [&](const std::string& name) {
    const compose::Skill* skill = set.find(name);
    return skill != nullptr && !(skill->file.empty() && skill->body.empty());
  });
}

Json reply_json(UpstreamCall& leg) {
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
  const bool has_handle = caches::read_handle_id(fields).has_value();
  if (conversation.messages.empty() && !has_handle)
    fields[list_key(api)].refuse("must have at least one message");
  // Nothing can come before what either of these holds.
  if (has_handle || gemini::either(fields, "cachedContent")) conversation.handle_messages = 0;

  // Such a model takes no start of a reply, so this is a turn that the provider has paused. It must
  // keep the tools that it had.
  if (api == Api::kMessages && binds_thinking(model_of("", body))) conversation.continues = false;

  // We cannot go on from several replies, one that is begun, or one that the provider adds to a
  // conversation of its own.
  const bool has_rounds =
      api != Api::kGemini && !conversation.continues && member_or<Json>(body, "n", 1) == 1 &&
      member(body, "background") != true && !fields["conversation"] && !fields["thread"];
  request.layout.skill_tool &= has_rounds;
  request.layout.router &= has_rounds || has_own_fields(api, body);
  if (continues_thread(body)) lay_out_as_continuation(conversation, request.layout);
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
      continues_thread_(continues_thread(body)),
      dispatch_(std::move(dispatch)),
      dispatcher_(request.conversation()->tools),
      memory_(std::move(memory)),
      thinking_(memory_, model_),
      composition_(request, with_skills_as_seen(std::move(settings), body, *request.conversation()),
                   memory_),
      rewriter_(api, std::move(body), *request.conversation()) {
  for (const compose::Moved& moved : std::views::reverse(composition_.moved()))
    rewriter_.remove_text(moved.path, moved.offset, moved.text);
  if (api == Api::kMessages) rewriter_.add_text_as_blocks();
}

// An edit to a Skill would invalidate a conversation's thinking, so the conversation keeps the
// Skills that it has seen. It gives them up only where the client names one that is not among them.
compose::Settings Rounds::with_skills_as_seen(compose::Settings settings, const Json& body,
                                              const Conversation& conversation) {
  const std::optional<ThinkingGuard::Binding> newest =
      api_ == Api::kMessages ? thinking_.newest_binding(body) : std::nullopt;
  if (!newest) return settings;
  auto seen = compose::restore_skills(memory_, newest->skills, settings.skills);
  const auto is_served = [&](const Extras& extras) { return has_named_skills(*seen, extras); };
  if (is_served(conversation.extras) &&
      std::ranges::all_of(conversation.messages, is_served, &Message::extras))
    settings.skills = std::move(seen);
  return settings;
}

Rounds::Written Rounds::written(Conversation laid_out) {
  // In Messages, the thinking decides where volatile values go.
  const std::string values = api_ == Api::kMessages ? laid_out.drop_volatile_suffix() : "";
  Written result{rewriter_.write(laid_out), {.ends_in_values = laid_out.volatile_suffix > 0}};
  std::string other_changes = composition_.moved().empty() ? "" : "stabilized";
  for (const Tool& tool : laid_out.tools) {
    if (!composition_.is_own({.name = tool.name})) continue;
    add_listed_tool(api_, tool, result.body);
    other_changes += dump_json(tool_definition(tool));
  }
  dispatcher_.wrap(result.body);
  if (api_ != Api::kMessages) return result;
  std::string seed = other_changes.empty() ? "" : sha256_hex(other_changes);
  result.thinking =
      thinking_.prepare(result.body, rewriter_.layout_digests(laid_out, std::move(seed)), values);
  return result;
}

compose::Summarizer Rounds::summarizer() {
  constexpr size_t kAnyContext = size_t{1} << 40U;
  return {
      model_, kAnyContext,
      [this](const Conversation& prompt) {
        return estimated_tokens(shape_of(api_, "", written(prompt).body));
      },
      [this](Conversation prompt, size_t most) { return write_summary(std::move(prompt), most); }};
}

Json Rounds::first_body() {
  composition_.recall_summary(summarizer());
  return written(*composition_.next_request().conversation()).body;
}

HttpResponse Rounds::answer() try {
  composition_.summarize(summarizer());
  const bool is_read = composition_.has_own_tools() || dispatcher_.is_needed();
  Sent sent = next_round(is_read);
  if (!is_read || !sent.leg->is_ok()) return UpstreamCall::relay(sent.leg, sent.hides_usage);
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
  return UpstreamCall::relay(refusal.leg);
} catch (const Json::exception& error) {
  throw upstream_failure(NetworkError("its reply cannot be read: {}", error.what()));
}

// Providers do not go on from a reply that is begun, and count their own reasoning in a limit.
std::string Rounds::write_summary(Conversation conversation, size_t most) {
  conversation.messages.pop_back();
  conversation.continues = false;
  conversation.messages.back().content +=
      fmt::format(" Call no tool, and write at most {} words.", most / 2);
  Json body = written(std::move(conversation)).body;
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
  auto [body, thinking] = written(*request.conversation());
  if (rounds_ > 0 && composition_.is_own({.name = forced_name(body)})) body.erase("tool_choice");
  if (rounds_ == compose::kMostRounds) body["tool_choice"] = no_call(api_);
  Json layout = composition_.report();
  if (rounds_ > 0) layout["round_of"] = id_;
  if (thinking.dropped_blocks > 0) layout["dropped_thinking"] = thinking.dropped_blocks;
  // A continuation does not show all that its thinking follows.
  const bool records = api_ == Api::kMessages && !continues_thread_;
  Sent sent = dispatch_({std::move(body), thinking.ends_in_values, std::move(layout),
                         rounds_++ == 0, is_read || records, false, request.blend.has_value()});
  if (records)
    sent.leg->inspect_with(thinking_.recorder(thinking.next, composition_.skills_saver()));
  return sent;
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
  conversation.drop_volatile_suffix();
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
