#include "gateway/upstream_backend.h"

#include <algorithm>
#include <array>
#include <iterator>
#include <ranges>
#include <utility>

#include "base/digest.h"
#include "base/text.h"
#include "compose/skill_snapshot.h"
#include "gateway/miss_explainer.h"
#include "protocol/any_prompt.h"
#include "protocol/caches.h"
#include "protocol/errors.h"
#include "protocol/gemini_request.h"
#include "protocol/layout_field.h"
#include "protocol/responses_request.h"
#include "protocol/upstream/blocks.h"
#include "protocol/upstream/thinking.h"

namespace reprise {
namespace {

constexpr std::array kOutputLimits{"max_tokens", "max_completion_tokens", "max_output_tokens",
                                   "n_predict"};

Json no_call(Api api) {
  return api == Api::kMessages ? Json{{"type", "none"}} : Json("none");
}

std::string forced_name(const Json& body) {
  const Json& choice = member(body, "tool_choice");
  return string_in(member(choice.contains("function") ? choice.at("function") : choice, "name"));
}

// A summary's request keeps all that the provider's cache depends on, and loses what would keep its
// reply from being plain text.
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
  for (const char* key : kOutputLimits) {
    if (member(body, key).is_number() && body[key] < kLeastTokens) body[key] = kLeastTokens;
  }
  if (api == Api::kResponses) body["store"] = false;
  // At Anthropic, another choice loses the cache.
  if (api == Api::kMessages && member(body, "tool_choice", "type") != "auto")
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

// Lowers a later round's limit to the tokens that are left, as far as the provider takes it:
// Anthropic's must exceed the thinking budget, and that of Responses is at least 16.
void limit_output(Api api, size_t tokens_left, Json& body) {
  constexpr size_t kLeastInResponses = 16;
  const Json& budget = member(body, "thinking", "budget_tokens");
  size_t limit = std::max(tokens_left, budget.is_number_unsigned() ? budget.get<size_t>() + 1 : 1);
  if (api == Api::kResponses) limit = std::max(limit, kLeastInResponses);
  for (const char* key : kOutputLimits) {
    if (member(body, key).is_number_unsigned())
      body[key] = std::min(body[key].get<size_t>(), limit);
  }
}

// For a round whose reply has no usage, as a Chat stream has none unless it is asked for.
size_t estimated_output_tokens(const Message& reply) {
  size_t bytes = reply.reasoning.size() + reply.content.size();
  for (const ToolCall& call : reply.tool_calls) bytes += call.name.size() + call.text(false).size();
  return estimated_tokens(bytes);
}

}  // namespace

Request UpstreamBackend::read(Api api, Json& body) {
  const Field fields(body);
  Request request{.blend = read_blend(fields["reprise"]), .layout = read_layout(fields["reprise"])};
  for (const char* key : kOutputLimits) {
    if (const Json& limit = member(body, key); limit.is_number_unsigned())
      request.max_tokens = std::min(request.max_tokens, limit.get<size_t>());
  }
  Conversation conversation = read_foreign_conversation(api, body);
  const bool has_handle = caches::read_handle_id(fields).has_value();
  if (conversation.messages.empty() && !has_handle)
    fields[list_key(api)].refuse("must have at least one message");
  // Nothing can come before the text of a handle, or of Gemini's cached content.
  if (has_handle || gemini::either(fields, "cachedContent")) conversation.handle_messages = 0;

  // A model that binds its thinking takes no prefill, so a last assistant message is a turn that
  // the provider has paused. That turn must keep the tools that it had.
  if (api == Api::kMessages && binds_thinking(model_of("", body))) conversation.continues = false;

  // No round can follow several replies, a prefilled one, or one that the provider adds to a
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

UpstreamBackend::UpstreamBackend(Api api, std::string id, Json body, const Request& request,
                                 compose::Settings settings, compose::Memory memory, Send send)
    : api_(api),
      id_(std::move(id)),
      model_(model_of("", body)),
      provider_stores_(member(body, "store") != false),
      continues_thread_(continues_thread(body)),
      send_(std::move(send)),
      deferred_tools_(request.conversation()->tools),
      memory_(std::move(memory)),
      thinking_(memory_, model_),
      loop_(*this, request, with_skills_as_seen(std::move(settings), body, *request.conversation()),
            memory_),
      rewriter_(api, std::move(body), *request.conversation()) {
  for (const compose::Moved& moved : std::views::reverse(composition_.moved()))
    rewriter_.remove_text(moved.path, moved.offset, moved.text);
  if (api == Api::kMessages) rewriter_.add_text_as_blocks();
}

// An edit to a Skill would invalidate a conversation's thinking, so the conversation keeps the
// Skills that it has seen. It gives them up only where the client names one that is not among them.
compose::Settings UpstreamBackend::with_skills_as_seen(compose::Settings settings, const Json& body,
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

UpstreamBackend::Rewritten UpstreamBackend::rewrite(Conversation laid_out) {
  // In Messages, the thinking decides where volatile values go.
  const std::string values = api_ == Api::kMessages ? laid_out.drop_volatile_suffix() : "";
  Rewritten result{rewriter_.write(laid_out), {.ends_in_values = laid_out.volatile_suffix > 0}};
  std::string other_changes = composition_.moved().empty() ? "" : "stabilized";
  for (const Tool& tool : laid_out.tools) {
    if (!composition_.is_own({.name = tool.name})) continue;
    add_listed_tool(api_, tool, result.body);
    other_changes += dump_json(tool_definition(tool));
  }
  deferred_tools_.wrap(result.body);
  if (api_ != Api::kMessages) return result;
  std::string seed = other_changes.empty() ? "" : sha256_hex(other_changes);
  result.thinking =
      thinking_.prepare(result.body, rewriter_.layout_digests(laid_out, std::move(seed)), values);
  return result;
}

compose::Summarizer UpstreamBackend::summarizer() {
  constexpr size_t kAnyContext = size_t{1} << 40U;
  return {
      model_, kAnyContext,
      [this](const Conversation& prompt) {
        return estimated_tokens(shape_of(api_, "", rewrite(prompt).body).bytes());
      },
      [this](Conversation prompt, size_t most) { return write_summary(std::move(prompt), most); }};
}

Json UpstreamBackend::first_body() {
  composition_.recall_summary(summarizer());
  return rewrite(*composition_.next_request().conversation()).body;
}

// Only a reply that may have calls to our tools is read. Any other goes to the client as it is.
bool UpstreamBackend::is_spliced() const {
  return composition_.has_own_tools() || deferred_tools_.is_needed();
}

HttpResponse UpstreamBackend::respond(SemanticCache::StoreReply store) try {
  store_ = std::move(store);
  loop_.start();
  if (!is_spliced() || !call_->is_ok()) return UpstreamCall::relay(call_);
  splicer_ = new_splicer();
  if (!call_->has_events()) {
    run_loop();
    HttpResponse response = call_->head();
    response.relayed = dump_json(splicer_->whole());
    return response;
  }
  HttpResponse response = call_->head();
  response.stream = [this, alive = shared_from_this()](const HttpResponse::Send& send) {
    to_client_ = send;
    try {
      if (run_loop()) send(splicer_->stream_end());
    } catch (const RequestError& error) {
      send(error_event(api_, error, id_));
    } catch (const std::exception& error) {
      const NetworkError unreadable("its stream cannot be read: {}", error.what());
      send(error_event(api_, upstream_failure(unreadable), id_));
    }
  };
  return response;
} catch (const Refusal& refusal) {
  return UpstreamCall::relay(refusal.call);
} catch (const Json::exception& error) {
  throw upstream_failure(NetworkError("its reply cannot be read: {}", error.what()));
}

// Returns whether the client is still to get the reply's end.
bool UpstreamBackend::run_loop() {
  const ToolLoop::End end = loop_.run();
  if (end == ToolLoop::End::kAbandoned) return false;
  if (end != ToolLoop::End::kReplied) splicer_->cut_off();
  if (provider_stores_ && splicer_->last_id().is_string()) note_stored();
  return true;
}

// Providers do not go on from a prefilled reply, and count their own reasoning in a limit.
std::string UpstreamBackend::write_summary(Conversation conversation, size_t most) {
  conversation.messages.pop_back();
  conversation.continues = false;
  conversation.messages.back().content +=
      fmt::format(" Call no tool, and write at most {} words.", most / 2);
  Json body = rewrite(std::move(conversation)).body;
  ask_for_plain_text(api_, body);
  const std::shared_ptr<UpstreamCall> call = send_({.body = std::move(body),
                                                    .layout = {{"summary_for", id_}},
                                                    .is_read = true,
                                                    .is_summary = true});
  if (!call->is_ok()) throw Refusal(call);
  const Json reply = call->all_json();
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

void UpstreamBackend::start_round(Request request, size_t index) {
  auto [body, thinking] = rewrite(std::get<Conversation>(std::move(request.prompts.front())));
  Json layout = composition_.report();
  if (index > 0) {
    if (composition_.is_own({.name = forced_name(body)})) body.erase("tool_choice");
    limit_output(api_, request.max_tokens, body);
    layout["round_of"] = id_;
  }
  if (index == compose::kMostRounds) body["tool_choice"] = no_call(api_);
  if (thinking.dropped_blocks > 0) layout["dropped_thinking"] = thinking.dropped_blocks;
  // A continuation does not show all that its thinking follows.
  const bool records = api_ == Api::kMessages && !continues_thread_;
  call_ = send_({.body = std::move(body),
                 .has_volatile_suffix = thinking.ends_in_values,
                 .layout = std::move(layout),
                 .is_first = index == 0,
                 .is_read = is_spliced() || records,
                 .asks_to_blend = request.blend.has_value()});
  if (records) call_->inspect_with(thinking_.recorder(thinking.next, composition_.skills_saver()));
  if (!store_) return;
  // A round of plain text is the last one.
  call_->store_with([store = store_, earlier = earlier_text_](Delta reply, const Usage& usage) {
    reply.parts.front().text.insert(0, earlier);
    store(reply, usage);
  });
}

std::optional<ToolLoop::Round> UpstreamBackend::finish_round() {
  if (!to_client_) {
    if (!call_->is_ok()) throw Refusal(call_);
    splicer_->take_whole(call_->all_json());
  } else if (!splice_events()) {
    return std::nullopt;
  }
  Message reply = message_of(splicer_->end_round());
  if (store_ && !reply.content.empty()) earlier_text_ += reply.content + "\n\n";
  const size_t reported = call_->usage().completion_tokens;
  const size_t spent = reported > 0 ? reported : estimated_output_tokens(reply);
  return ToolLoop::Round{std::move(reply), splicer_->awaits_results(), spent};
}

// Passes a round's events on. Returns false if the client has gone, or has been sent an error.
bool UpstreamBackend::splice_events() {
  if (!call_->is_ok() || !call_->has_events()) {
    const Json refusal = call_->all_json();
    if (!member(refusal, "error").is_object())
      throw upstream_failure(
          NetworkError("it answered a later round with {}", call_->head().status));
    to_client_(error_event(api_, refusal));
    return false;
  }
  bool has_finish = false;
  while (const std::optional<Event> event = call_->next_event()) {
    if (is_error_reply(event->data)) {
      to_client_(event->text);
      return false;
    }
    has_finish |= event->ends_choice();
    if (!to_client_(splicer_->take_event(*event))) return false;
  }
  if (!has_finish) throw upstream_failure(NetworkError("its stream was cut short"));
  return true;
}

std::vector<Message> UpstreamBackend::visible_replies() {
  return {message_of(splicer_->visible_items())};
}

std::unique_ptr<Splicer> UpstreamBackend::new_splicer() const {
  Splicer::Calls calls{
      [this](const Json& name) { return name.is_string() && composition_.is_own({.name = name}); },
      [this](Json& call) { deferred_tools_.unwrap(call); }};
  if (api_ == Api::kMessages) return messages_splicer(std::move(calls));
  if (api_ == Api::kResponses) return responses_splicer(std::move(calls), provider_stores_);
  return chat_splicer(std::move(calls));
}

Message UpstreamBackend::message_of(Json items) const {
  Json body = {{list_key(api_), items}};
  std::vector<Message> messages = read_foreign_conversation(api_, body).messages;
  Message message = messages.empty() ? Message() : std::move(messages.back());
  message.role = Role::kAssistant;
  message.native = std::move(items);
  return message;
}

// The client may know the response by another id, and knows nothing of our calls that await
// results.
void UpstreamBackend::note_stored() {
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

bool UpstreamBackend::resume_stored(const compose::Memory& memory, Json& body) {
  const Json& previous = member(body, "previous_response_id");
  const std::optional<Json> note =
      previous.is_string() ? memory.find("response " + dump_json(previous)) : std::nullopt;
  if (!note) return false;
  body["previous_response_id"] = note->at("id");
  Json& input = responses::input_items(body);
  input.insert(input.begin(), note->at("results").begin(), note->at("results").end());
  return true;
}

}  // namespace reprise
