#include "model/chat_template.h"

#include <reprise_bridge.h>

#include <ctime>
#include <regex>

#include "base/error.h"
#include "base/text.h"

size_t reprise_strftime(char* out, size_t capacity, const char* format, long long seconds) {
  const auto time = static_cast<std::time_t>(seconds);
  std::tm local{};
  return std::strftime(out, capacity, format, localtime_r(&time, &local));
}

namespace reprise {
namespace {

// transformers adds a `generation` block, which marks text for training and renders as its body.
void replace_generation_blocks(std::string& source) {
  for (size_t at = source.find("{%"); at != std::string::npos; at = source.find("{%", at + 2)) {
    const size_t first = source.find_first_not_of("+- ", at + 2);
    if (first == std::string::npos) return;
    const std::string word = source.substr(first, source.find_first_of("+- %", first) - first);
    if (word == "generation") source.replace(first, word.size(), "if true");
    if (word == "endgeneration") source.replace(first, word.size(), "endif");
  }
}

// Kimi's templates keep a queue in a namespace, and minijinja's lists cannot be changed in place.
void replace_list_changes(std::string& source) {
  static const std::regex append(R"(set _ = (\w{1,64}\.\w{1,64})\.append\((\w{1,64})\))");
  static const std::regex pop(R"(set (\w{1,64}) = (\w{1,64}\.\w{1,64})\.pop\(0\))");
  if (!contains_any(source, {".append("})) return;
  source = std::regex_replace(source, append, "set $1 = $1 + [$2]");
  source = std::regex_replace(source, pop, "set $1 = $2[0] %}{% set $2 = $2[1:]");
}

}  // namespace

// Jinja2 too reads all line ends as line feeds.
ChatTemplate::ChatTemplate(std::string_view source)
    : source_(with_line_feeds(source)), compiled_(nullptr, reprise_template_free) {
  replace_generation_blocks(source_);
  replace_list_changes(source_);
  std::string reason;
  compiled_.reset(reprise_template_new(source_.data(), source_.size(), reprise_assign, &reason));
  if (!compiled_) throw Error("the chat template does not compile: {}", reason);
}

std::string ChatTemplate::render(const Json& variables, int64_t now) const {
  // Escaping the text as JSON would take longer than rendering it.
  std::string packed;
  Json::to_msgpack(variables, packed);
  std::string text;
  if (!reprise_template_render(compiled_.get(), packed.data(), packed.size(), now, reprise_assign,
                               &text)) {
    throw Error("{}", excerpt(text));
  }
  return text;
}

}  // namespace reprise
