#include "protocol/gemini_reply.h"

namespace reprise::gemini {

Json text_reply(const ReplyHead& head, const std::string& text) {
  const Json content = {{"role", "model"}, {"parts", Json::array({{{"text", text}}})}};
  return {
      {"candidates", Json::array({{{"content", content}, {"finishReason", "STOP"}, {"index", 0}}})},
      {"usageMetadata",
       {{"promptTokenCount", 0}, {"candidatesTokenCount", 0}, {"totalTokenCount", 0}}},
      {"modelVersion", head.model},
      {"responseId", head.id}};
}

}  // namespace reprise::gemini
