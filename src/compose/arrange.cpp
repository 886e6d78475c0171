#include "compose/arrange.h"

#include <algorithm>
#include <set>
#include <unordered_set>
#include <utility>

#include "base/text.h"

namespace reprise::compose {
namespace {

constexpr std::string_view kGap = "\n\n";

// Nothing in the text or the label can close the element.
std::string element(std::string_view tag, std::string_view text,
                    std::initializer_list<std::pair<const char*, std::string>> attributes = {}) {
  std::string result = fmt::format("<{}", tag);
  for (const auto& [key, label] : attributes) {
    if (!label.empty()) result += fmt::format(" {}={}", key, dump_json(label));
  }
  result += fmt::format(">\n{}\n", text);
  const std::string lower = lowercase(result);
  const std::string closer = fmt::format("</{}", tag);
  std::string safe;
  size_t done = 0;
  for (size_t at = 0; (at = lower.find(closer, done)) != std::string::npos; done = at + 1)
    safe.append(result, done, at + 1 - done) += '\\';
  return safe.append(result, done) + closer + '>';
}

std::string router_text(const SkillSet& set) {
  std::string text = "These Skills have instructions for particular tasks:";
  for (const auto& [name, skill] : set.skills)
    text += fmt::format("\n- {}: {}", name, skill.description);
  return text;
}

// A name or a value never adds a line.
std::string values_text(const std::vector<std::string>& statements, const Json& values) {
  const auto in_line = [](const Json& value) {
    const auto* text = value.get_ptr<const std::string*>();
    return text != nullptr && text->find_first_of("\r\n") == std::string::npos ? *text
                                                                               : dump_json(value);
  };
  std::string text;
  for (const std::string& statement : statements) text.append(trim(statement)) += '\n';
  for (const auto& [key, value] : values.items())
    text += fmt::format("{}: {}\n", in_line(key), in_line(value));
  return text.empty() ? "" : element("context", trim_end(text));
}

// Paragraphs, each with its place in the request.
struct Passage {
  void add(std::string_view paragraph, std::string path) {
    if (paragraph.empty()) return;
    if (!text.empty()) text += kGap;
    sources.push_back({text.size(), std::move(path)});
    text += paragraph;
  }

  std::string text;
  std::vector<Source> sources;
};

void put_before(Passage passage, Message& message) {
  if (passage.text.empty()) return;
  if (!message.content.empty()) passage.text += kGap;
  const size_t size = passage.text.size();
  for (CacheMarker& marker : message.markers) marker.offset += size;
  if (message.sources.empty()) message.sources.push_back({0, message.path});
  for (Source& source : message.sources)
    passage.sources.emplace_back(std::move(source)).offset += size;
  message.sources = std::move(passage.sources);
  message.content.insert(0, passage.text);
  message.added_before += size;
}

// Appends a passage to a message, and returns how many bytes that adds.
size_t put_after(const Passage& passage, Message& message) {
  if (passage.text.empty()) return 0;
  const size_t size = message.content.size();
  if (size > 0) message.content += kGap;
  for (const Source& source : passage.sources)
    message.sources.push_back({message.content.size() + source.offset, source.path});
  message.content += passage.text;
  message.added_after += message.content.size() - size;
  return message.content.size() - size;
}

Message added_message(Role role) {
  return {.role = role, .path = "reprise", .is_settled = true};
}

class Arranger {
 public:
  explicit Arranger(const Frame& frame) : frame_(frame) {
    const Conversation& opening = frame.opening;
    Conversation& result = arranged_.conversation;
    result.template_variables = opening.template_variables;
    result.effort = opening.effort;
    result.effort_path = opening.effort_path;

    // Skills come before the client's system prompt, so that they can be computed before any
    // client is known. Only a handle comes before them.
    Passage top;
    if (frame.has_router) top.add(router_text(frame.skills), "reprise.skills");
    add_skills(opening.extras, opening.handle_messages ? pending_ : top);
    for (const Message& message : opening.messages) add_with_extras(message, {});
    if (!top.text.empty()) {
      if (messages().empty()) messages().push_back(added_message(Role::kSystem));
      put_before(std::move(top), messages().front());
    }
    add_documents(opening.extras, pending_);
  }

  void add(Message message) {
    if (message.is_summary) {
      add_skills(message.extras, pending_);
      pending_.add(
          "This summarises our conversation so far:\n" + element("summary", message.content),
          message.path);
      return;
    }
    if (message.role != Role::kUser) flush();
    if (message.role == Role::kAssistant) {
      std::vector<std::string> names = std::exchange(message.extras.tools, {});
      for (const ToolCall& call : message.tool_calls) names.push_back(call.name);
      show_before_reply(names);
    }
    add_with_extras(std::move(message), std::exchange(pending_, {}));
  }

  Arranged finish(const Closing& closing) {
    flush();
    show_before_reply(closing.tools);
    Conversation& result = arranged_.conversation;
    Passage values;
    values.add(values_text(closing.statements, closing.values), "reprise.volatile");
    if (!values.text.empty()) result.volatile_suffix = put_after(values, last_input());
    if (closing.begun) messages().push_back(*closing.begun);
    result.continues = closing.begun.has_value();
    for (const Tool& tool : frame_.opening.tools) {
      if (tool.is_up_front() || tools_.contains(tool.name)) result.tools.push_back(tool);
    }
    return std::move(arranged_);
  }

 private:
  std::vector<Message>& messages() { return arranged_.conversation.messages; }

  // The last message, or a new one where that is the model's.
  Message& last_input() {
    if (messages().empty() || messages().back().role == Role::kAssistant)
      messages().push_back(added_message(Role::kUser));
    return messages().back();
  }

  // Makes a user message of the text that has waited for one.
  void flush() {
    if (!pending_.text.empty())
      add_with_extras(added_message(Role::kUser), std::exchange(pending_, {}));
  }

  // A user's words come after what they refer to, and a result is followed by what it has loaded.
  void add_with_extras(Message message, Passage before) {
    const Extras extras = std::exchange(message.extras, {});
    Passage after;
    Passage& loaded = message.role == Role::kUser ? before : after;
    add_skills(extras, loaded);
    add_documents(extras, loaded);
    add_tools(extras.tools, loaded);
    if (!extras.values.empty())
      after.add(values_text({}, extras.values), extras.path + ".volatile");
    put_before(std::move(before), message);
    put_after(after, message);
    messages().push_back(std::move(message));
  }

  void show_before_reply(const std::vector<std::string>& names) {
    Passage definitions;
    add_tools(names, definitions);
    if (!definitions.text.empty()) put_after(definitions, last_input());
  }

  void add_skills(const Extras& extras, Passage& passage) {
    std::vector<const Skill*> skills;
    for (const std::string& name : extras.skills) {
      const Skill* skill = frame_.skills.find(name);
      if (skill != nullptr && skills_.insert(skill).second) skills.push_back(skill);
    }
    std::ranges::sort(skills, {}, &Skill::name);
    for (const Skill* skill : skills) {
      passage.add(element("skill", skill->body, {{"name", skill->name}}), extras.path + ".skills");
      arranged_.shown.skills.push_back(skill->name);
    }
  }

  void add_documents(const Extras& extras, Passage& passage) {
    std::vector<const Document*> documents;
    documents.reserve(extras.documents.size());
    for (const Document& document : extras.documents) documents.push_back(&document);
    if (!extras.ranked.value_or(frame_.opening.extras.ranked.value_or(false))) {
      std::ranges::sort(documents, {}, [](const Document* document) {
        return std::pair<std::string_view, std::string_view>(document->id, trim(document->text));
      });
    }
    for (const Document* document : documents) {
      const auto [text, is_new] = texts_.emplace(trim(document->text));
      if (!is_new) {
        ++arranged_.shown.repeated_documents;
        continue;
      }
      passage.add(
          element("source", *text,
                  {{"id", document->id}, {"title", document->title}, {"url", document->url}}),
          document->path);
      arranged_.shown.documents.push_back(document->id);
    }
  }

  void add_tools(const std::vector<std::string>& names, Passage& passage) {
    const std::vector<Tool>& tools = frame_.opening.tools;
    std::string text;
    for (const std::string& name : names) {
      const auto tool = std::ranges::lower_bound(tools, name, {}, &Tool::name);
      if (tool == tools.end() || tool->name != name || tool->is_up_front() ||
          !tools_.insert(name).second)
        continue;
      text += '\n' + dump_json(tool_definition(*tool).at("function"));
      arranged_.shown.tools.push_back(name);
    }
    if (!text.empty()) passage.add("You can now call these tools too:" + text, "tools");
  }

  const Frame& frame_;
  Arranged arranged_;
  Passage pending_;  // For the start of the next user message.
  std::set<const Skill*> skills_;
  std::unordered_set<std::string> texts_;
  std::unordered_set<std::string> tools_;
};

}  // namespace

Arranged arrange(const Frame& frame, std::vector<Message> dialogue, const Closing& closing) {
  Arranger arranger(frame);
  for (Message& message : dialogue) arranger.add(std::move(message));
  return arranger.finish(closing);
}

}  // namespace reprise::compose
