#include "prompt/prompt_builder.h"

#include <map>
#include <ranges>
#include <utility>

#include "base/error.h"
#include "base/text.h"
#include "prompt/copied_text.h"
#include "prompt/template_input.h"

namespace reprise {
namespace {

// The last first, and without their lengths.
std::vector<MarkedPrefix> newest_markers(const Conversation& conversation) {
  std::vector<MarkedPrefix> marked;
  for (const Message& message : std::views::reverse(conversation.messages)) {
    for (const CacheMarker& marker : std::views::reverse(message.markers))
      marked.push_back({0, marker.seconds});
  }
  marked.resize(std::min(marked.size(), kMaxCacheMarkers));
  return marked;
}

// A conversation's first messages, and its last ones from before their first marker on.
struct Ends {
  explicit Ends(const Conversation& whole)
      : conversation{{}, whole.tools, whole.template_variables, whole.effort, "", whole.continues} {
    const std::span messages(whole.messages);
    const auto is_reply = [](const Message& message) { return message.role == Role::kAssistant; };
    const auto head_end = std::ranges::find_if(messages, is_reply);
    auto tail = std::find_if(head_end, messages.end(),
                             [](const Message& message) { return !message.markers.empty(); });
    while (tail != head_end && (tail == messages.end() || !is_reply(*tail))) --tail;
    conversation.messages.assign(messages.begin(), head_end);
    conversation.messages.insert(conversation.messages.end(), tail, messages.end());
    for (const Message& message : std::span(tail, messages.end()))
      tail_markers += message.markers.size();
  }

  Conversation conversation;
  size_t tail_markers = 0;
};

// In the order in which `template_input` numbers them.
std::vector<std::shared_ptr<const Image>> images_of(const Conversation& conversation) {
  std::vector<std::shared_ptr<const Image>> images;
  for (const Message& message : conversation.messages)
    images.insert(images.end(), message.images.begin(), message.images.end());
  return images;
}

void check_all_shown(std::span<const std::shared_ptr<const Image>> images, std::string_view text) {
  if (images.empty()) return;
  std::vector<bool> is_shown(images.size());
  for (auto image = Markers::find_image(text); image; image = Markers::find_image(text, image.end))
    is_shown.at(image.number) = true;
  for (size_t number = 0; number < images.size(); ++number) {
    if (const std::string& path = images[number]->path; !is_shown[number])
      throw RequestError(Fault::kUnsupported, path,
                         "'{}' is an image, and the model's chat template shows none there", path);
  }
}

}  // namespace

PromptBuilder::PromptBuilder(const Model& model, size_t context, std::function<int64_t()> now,
                             RequestDefaults defaults, AppendImage append_image)
    : model_(model),
      context_(context),
      now_(std::move(now)),
      defaults_(std::move(defaults)),
      append_image_(std::move(append_image)),
      fixed_variables_({{"add_generation_prompt", true},
                        {"bos_token", model.tokenizer.start_spelling()},
                        {"eos_token", model.tokenizer.end_spelling()},
                        {"tools", nullptr}}),
      stretches_(size_t{64} << 20U) {
  if (model.chat_template) traits_ = TemplateTraits(*model.chat_template, fixed_variables_);
  tool_traits_ =
      model.tool_template ? TemplateTraits(*model.tool_template, fixed_variables_) : traits_;
  // A model writes its replies in one format, of which each of its templates may show a part.
  if (tool_traits_.format.reasoning.open.empty())
    tool_traits_.format.reasoning = traits_.format.reasoning;
  traits_.format = tool_traits_.format;
}

BuiltPrompt PromptBuilder::build(const Prompt& prompt, std::string_view cache_namespace) const {
  BuiltPrompt built;
  const char* field = "prompt";
  if (const auto* conversation = std::get_if<Conversation>(&prompt)) {
    field = "messages";
    built = tokenize(*conversation, cache_namespace);
  } else if (const auto* text = std::get_if<std::string>(&prompt)) {
    check_bytes(text->size(), field);
    built.tokens = model_.tokenizer.encode(*text, {.add_start = true});
  } else {
    built.tokens = std::get<Tokens>(prompt);
    for (const Token token : built.tokens) check_token(model_, token, field);
  }
  check_length(built.tokens.size(), field);
  return built;
}

std::string PromptBuilder::text(const Conversation& conversation) const {
  std::string text = render(conversation, false, now_());
  open_reply(conversation, text);
  const auto images = images_of(conversation);
  for (auto image = Markers::find_image(text); image;
       image = Markers::find_image(text, image.begin))
    text.replace(image.begin, image.end - image.begin, images.at(image.number)->tag);
  return Markers::unescape(text);
}

// Other files come first, as in the repositories that models are trained on, so they stay cached.
Tokens PromptBuilder::infill_prompt(const std::string& prefix, const Infill& infill) const {
  const Tokenizer& tokenizer = model_.tokenizer;
  const InfillSpellings marks = tokenizer.infill_spellings();
  if (marks.prefix.empty() || marks.suffix.empty() || marks.middle.empty()) {
    throw RequestError(Fault::kUnsupported, "suffix",
                       "this model has no tokens for filling in the middle, so it takes no suffix");
  }
  const auto escape = [&](const std::string& text) { return tokenizer.markers().escape(text); };
  const auto heading = [&](const std::string& name) {
    return marks.file.empty() ? "\n\n" : marks.file + escape(name.empty() ? "file" : name) + "\n";
  };
  std::string text;
  if (!infill.files.empty() && !marks.repository.empty()) text = marks.repository + "project\n";
  for (const Infill::File& file : infill.files) text += heading(file.name) + escape(file.text);
  if (!infill.files.empty()) text += heading("");
  text += marks.prefix + escape(prefix) + marks.suffix + escape(infill.suffix) + marks.middle;
  check_bytes(text.size(), "prompt");
  return tokenizer.encode(text, {.add_start = true, .escaped = true});
}

size_t PromptBuilder::count(const Conversation& conversation,
                            std::string_view cache_namespace) const {
  return tokenize(conversation, cache_namespace).tokens.size();
}

// Templates refuse some openings by themselves, and render others differently once more follows.
// So this is what two continuations have in common.
BuiltPrompt PromptBuilder::build_opening(Conversation opening,
                                         std::string_view cache_namespace) const {
  Message next;
  if (!opening.messages.empty() && !opening.messages.back().tool_calls.empty())
    next = {.role = Role::kTool, .tool_call_id = opening.messages.back().tool_calls.front().id};
  for (Message& message : opening.messages) message.markers.clear();
  opening.messages.push_back(next);
  const auto continued = [&](const char* text) {
    opening.messages.back().content = text;
    return tokenize(opening, cache_namespace);
  };
  BuiltPrompt built = continued("a");
  check_length(built.tokens.size(), "messages");
  built.tokens.resize(common_prefix(built.tokens, continued("1").tokens));
  std::erase_if(built.images,
                [&](const PromptImage& image) { return image.position >= built.tokens.size(); });
  return built;
}

Tokens PromptBuilder::copied_tokens(const Conversation& conversation,
                                    std::string_view cache_namespace) const {
  Tokens all;
  for (const std::string& text : as_copied_into_calls(conversation, format().calls)) {
    const Tokens own =
        model_.tokenizer.encode(text, {.cache = &stretches_, .cache_namespace = cache_namespace});
    all.insert(all.end(), own.begin(), own.end());
  }
  return all;
}

BuiltPrompt PromptBuilder::tokenize(const Conversation& conversation,
                                    std::string_view cache_namespace) const {
  // Templates leave out parts of the model's own turns, so only the others surely count.
  size_t bytes = 0;
  for (const Message& message : conversation.messages)
    bytes += message.role == Role::kAssistant ? 0 : message.content.size();
  check_bytes(bytes, "messages");

  const int64_t now = now_();
  BuiltPrompt built{.marked = newest_markers(conversation)};
  std::string text = render(conversation, false, now);
  std::vector<size_t> cuts = place_markers(conversation, built.marked.size(), text.size(), now);
  built.start = open_reply(conversation, text);
  check_bytes(text.size(), "messages");

  EncodeOptions options{.add_start = true,
                        .escaped = true,
                        .cache = &stretches_,
                        .cache_namespace = cache_namespace,
                        .cuts = cuts};
  const auto images = images_of(conversation);
  if (!images.empty()) {
    // A compaction may come from a model that reads images.
    if (!append_image_ || images.size() > 2 * kMaxImages)
      throw RequestError(Fault::kUnsupported, images.back()->path,
                         "'{}' has more images than this model reads", images.back()->path);
    options.append_image = [&](size_t number, Tokens& tokens) {
      built.images.push_back(append_image_(images.at(number), cache_namespace, tokens));
    };
  }
  built.tokens = model_.tokenizer.encode(text, options);
  check_all_shown(images, text);
  // The tokenizer may have put a start token before them.
  if (!built.images.empty() && !is_image_token(built.tokens[built.images.front().position])) {
    for (PromptImage& image : built.images) ++image.position;
  }
  for (size_t index = 0; index < cuts.size(); ++index)
    built.marked[index].tokens = std::min(cuts[index], built.tokens.size() - 1);
  std::ranges::reverse(built.marked);
  return built;
}

// Adds the start of the reply to a rendered `text`, if the conversation has one.
ReplyParser::Start PromptBuilder::open_reply(const Conversation& conversation,
                                             std::string& text) const {
  using Start = ReplyParser::Start;
  const ReasoningFormat& reasoning = format().reasoning;
  const bool is_in_reasoning = !reasoning.open.empty() && trim_end(text).ends_with(reasoning.open);
  if (!conversation.continues) return is_in_reasoning ? Start::kInReasoning : Start::kFresh;
  const Markers& markers = model_.tokenizer.markers();
  const Message& begun = conversation.messages.back();
  const bool has_own_tag =
      !reasoning.open.empty() && trim_start(begun.content).starts_with(reasoning.open);
  if (is_in_reasoning && has_own_tag) text.resize(text.rfind(reasoning.open));
  if (has_own_tag) {
    text += markers.escape(trim_start(begun.content), true);
    return contains_any(begun.content, {reasoning.close}) ? Start::kInText : Start::kInReasoning;
  }
  if (!reasoning.open.empty() && !begun.reasoning.empty()) {
    text += (is_in_reasoning ? "" : reasoning.open) + markers.escape(begun.reasoning);
    if (begun.content.empty()) return Start::kInReasoning;
    text += reasoning.close + reasoning.after;
  } else if (is_in_reasoning) {
    text += reasoning.close;
  }
  text += format().text.open + markers.escape(begun.content, true);
  return Start::kInText;
}

std::string PromptBuilder::render(const Conversation& conversation, bool pointing,
                                  int64_t now) const {
  if (!model_.chat_template) {
    throw RequestError(Fault::kUnsupported, "messages",
                       "this model has no chat template that works; use /v1/completions, or give "
                       "the server a --chat-template");
  }
  if (!conversation.tools.empty() && !format().reads_calls) {
    throw RequestError(Fault::kUnsupported, "tools",
                       "this model's chat template writes tool calls in a way that cannot be read "
                       "back; send no tools, or give the server another --chat-template");
  }
  const bool for_tools = model_.tool_template && !conversation.tools.empty();
  const ChatTemplate& chosen = for_tools ? *model_.tool_template : *model_.chat_template;
  const TemplateTraits& traits = for_tools ? tool_traits_ : traits_;
  try {
    std::string text = chosen.render(template_input(conversation, defaults_, fixed_variables_,
                                                    traits, model_.tokenizer.markers(), pointing),
                                     now);
    if (append_image_) text = replace_image_spellings(text, traits.image_spelling);
    return text;
  } catch (const Error& error) {
    throw RequestError(Fault::kInvalid, "messages",
                       "the model's chat template refuses these messages: {}", error.what());
  }
}

// Where the newest markers are in a rendered text of this size, the last first. That comes from a
// short render of its own, so markers cannot change the prompt, whatever the template does.
std::vector<size_t> PromptBuilder::place_markers(const Conversation& conversation, size_t count,
                                                 size_t size, int64_t now) const {
  if (count == 0) return {};
  const Ends ends(conversation);
  std::string pointed = render(ends.conversation, true, now);
  const std::map<size_t, size_t> found = Markers::take_pointers(pointed);
  std::vector<size_t> places(count);
  size_t later = size;
  for (size_t number = 0; number < count; ++number) {
    // One that the template has left out goes with the next.
    if (const auto place = found.find(number); place != found.end()) {
      const size_t from_end = std::min(size, pointed.size() - place->second);
      later = std::min(later, number < ends.tail_markers ? size - from_end : place->second);
    }
    places[number] = later;
  }
  return places;
}

void PromptBuilder::check_bytes(size_t bytes, const char* field) const {
  if (bytes > max_text_bytes(context_))
    throw ContextOverflow(field,
                          fmt::format("{} bytes of text (more than the {} that are read)", bytes,
                                      max_text_bytes(context_)),
                          context_);
}

void PromptBuilder::check_length(size_t tokens, const char* field) const {
  if (tokens >= context_) throw ContextOverflow(field, fmt::format("{} tokens", tokens), context_);
  if (tokens == 0) throw RequestError(Fault::kInvalid, field, "'{}' makes no tokens", field);
}

std::vector<size_t> message_boundaries(const Model& model, TokenSpan prompt) {
  std::vector<size_t> boundaries;
  for (size_t position = 1; position < prompt.size(); ++position) {
    if (model.tokenizer.is_control(prompt[position])) boundaries.push_back(position);
  }
  return boundaries;
}

void check_token(const Model& model, Token token, const std::string& field) {
  if (token >= 0 && std::cmp_less(token, model.tokenizer.size())) return;
  throw RequestError(Fault::kInvalid, field, "'{}' has the token {}, and this model's are 0 to {}",
                     field, token, model.tokenizer.size() - 1);
}

}  // namespace reprise
