#include "bench/request_log.h"

#include <algorithm>
#include <utility>

#include "base/error.h"

namespace reprise::bench {
namespace {

// Messages and Chat Completions can look alike, and then either will do.
bool is_anthropic(const Json& body) {
  const auto has_block = [](const Json& message) {
    return std::ranges::any_of(member(message, "content"), [](const Json& block) {
      const Json& type = member(block, "type");
      return type == "tool_use" || type == "tool_result" || type == "thinking" || type == "image";
    });
  };
  return body.contains("system") || std::ranges::any_of(member(body, "messages"), has_block) ||
         std::ranges::any_of(member(body, "tools"),
                             [](const Json& tool) { return tool.contains("input_schema"); });
}

std::string path_for(const Json& body) {
  if (body.contains("prompt")) return "/v1/completions";
  if (body.contains("contents")) return "/v1beta/models/:generateContent";
  if (body.contains("input")) return "/v1/responses";
  if (body.contains("messages"))
    return is_anthropic(body) ? "/v1/messages" : "/v1/chat/completions";
  throw Error("it has no messages, input or prompt");
}

}  // namespace

LoggedRequest read_logged_request(const Line& line) {
  Json json = parse_line(line);
  if (!member(json, "body").is_object()) return {line.number, path_for(json), std::move(json)};
  const Json& path = member(json, "path");
  // Anything else, appended to the server's address, could name another host.
  if (!path.is_null() && !string_in(path).starts_with('/'))
    throw Error("its path does not start with /");
  LoggedRequest request{line.number,
                        path.is_null() ? path_for(json["body"]) : path.get<std::string>(),
                        std::move(json["body"])};
  request.time = member(json, "time");
  request.response = member(json, "response");
  return request;
}

void read_request_log(const std::string& file, const std::function<void(LoggedRequest)>& take) {
  read_lines(file, [&](const Line& line) {
    LoggedRequest request;
    try {
      request = read_logged_request(line);
    } catch (const Error& error) {
      throw Error("{} line {} is no request: {}", file, line.number, error.what());
    }
    take(std::move(request));
  });
}

}  // namespace reprise::bench
