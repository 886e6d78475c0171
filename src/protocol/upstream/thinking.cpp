#include "protocol/upstream/thinking.h"

#include <cstring>
#include <regex>
#include <utility>

#include "base/text.h"
#include "protocol/field.h"

namespace reprise {

bool binds_thinking(std::string_view model) {
  constexpr std::pair kFirstVersion{5, 1};
  constexpr size_t kLongestName = 256;
  // A date, as in claude-opus-5-20260101, is no minor version.
  static const std::regex version(R"(claude-[a-z]+-(\d{1,2})(?:[-.](\d{1,2}))?(?!\d))");
  const std::string name = lowercase(model.substr(0, kLongestName));
  std::smatch parts;
  return std::regex_search(name, parts, version) &&
         std::pair(std::stoi(parts[1]), parts[2].matched ? std::stoi(parts[2]) : 0) >=
             kFirstVersion;
}

std::string_view signature_of(const Json& block) {
  const Json& type = member(block, "type");
  const bool is_redacted = type == "redacted_thinking";
  if (!is_redacted && type != "thinking" && type != "signature_delta") return "";
  return string_in(member(block, is_redacted ? "data" : "signature"));
}

std::vector<std::string> last_signatures(std::string_view text, size_t most) {
  constexpr std::string_view kKey = R"("signature")";
  std::vector<std::string_view> values;
  while (const void* key = memmem(text.data(), text.size(), kKey.data(), kKey.size())) {
    text.remove_prefix(static_cast<size_t>(static_cast<const char*>(key) - text.data()));
    text = trim_start(text.substr(kKey.size()));
    if (!text.starts_with(':')) continue;
    text = trim_start(text.substr(1));
    if (!text.starts_with('"')) continue;
    values.push_back(text.substr(0, text.find('"', 1) + 1));
    text.remove_prefix(values.back().size());
  }
  std::vector<std::string> signatures;
  for (; !values.empty() && most > 0; values.pop_back(), --most) {
    const Json value = json_or_null(values.back());
    if (value.is_string()) signatures.push_back(value);
  }
  return signatures;
}

}  // namespace reprise
