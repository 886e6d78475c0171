#include "insight/title.h"

#include <fmt/format.h>

#include <algorithm>
#include <ranges>

#include "base/text.h"
#include "insight/text_change.h"

namespace reprise::insight {

std::string title_of(std::string_view message) {
  constexpr size_t kLongestTag = 64;
  constexpr size_t kEnough = 400;  // To tell whether the last word that is shown is a key.
  for (message = trim(message); message.starts_with('<');) {
    const std::string_view tag = message.substr(1, kLongestTag);
    const std::string close = fmt::format("</{}>", tag.substr(0, tag.find_first_of(" >")));
    const size_t end = message.find(close);
    if (end == std::string_view::npos) break;
    message = trim_start(message.substr(end + close.size()));
  }
  std::string line;
  for (const char c : message.substr(0, kEnough)) {
    if (static_cast<unsigned char>(c) > ' ') {
      line += c;
    } else if (!line.ends_with(' ')) {
      line += ' ';
    }
  }
  return excerpt_at(line, 0);
}

std::string title_of(const Conversation& conversation) {
  const std::vector<Message>& all = conversation.messages;
  const std::span opening(all.begin(), std::ranges::find(all, Role::kAssistant, &Message::role));
  for (const Message& message : std::views::reverse(opening)) {
    if (message.role != Role::kUser) continue;
    std::string own = message.content.substr(message.added_before);
    own.resize(own.size() - message.added_after);
    for (const ImageTag& tag : find_image_tags(std::string(own)))
      own.replace(tag.offset, tag.text.size(), tag.text.size(), ' ');
    if (std::string title = title_of(own); !title.empty()) return title;
  }
  return "";
}

}  // namespace reprise::insight
