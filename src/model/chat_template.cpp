#include "model/chat_template.h"

#include <reprise_bridge.h>

#include <ctime>

#include "base/error.h"
#include "base/text.h"
#include "model/template_rewrites.h"

size_t reprise_strftime(char* out, size_t capacity, const char* format, long long seconds) {
  const auto time = static_cast<std::time_t>(seconds);
  std::tm local{};
  return std::strftime(out, capacity, format, localtime_r(&time, &local));
}

namespace reprise {

// Jinja2 too reads all line ends as line feeds.
ChatTemplate::ChatTemplate(std::string_view source)
    : source_(with_line_feeds(source)), compiled_(nullptr, reprise_template_free) {
  const std::string rewritten = rewrite_template(source_);
  std::string reason;
  compiled_.reset(
      reprise_template_new(rewritten.data(), rewritten.size(), reprise_assign, &reason));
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
