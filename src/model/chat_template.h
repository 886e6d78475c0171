#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "base/json.h"

struct RepriseTemplate;

namespace reprise {

/// Where a GGUF file has its template, and any other for conversations with tools.
constexpr const char* kChatTemplateKey = "tokenizer.chat_template";
constexpr const char* kToolTemplateKey = "tokenizer.chat_template.tool_use";

/// A model's Jinja template, rendered as transformers renders it. Safe to use from any thread.
class ChatTemplate {
 public:
  /// Throws Error if the source does not compile.
  explicit ChatTemplate(std::string_view source);

  /// `now`, in Unix seconds, is the time that `strftime_now` prints. Strings are valid UTF-8.
  /// Throws Error with the template's own message if it refuses the variables.
  std::string render(const Json& variables, int64_t now) const;

  const std::string& source() const { return source_; }
  bool mentions(std::string_view word) const { return source_.find(word) != std::string::npos; }

 private:
  std::string source_;
  std::unique_ptr<RepriseTemplate, void (*)(RepriseTemplate*)> compiled_;
};

}  // namespace reprise
