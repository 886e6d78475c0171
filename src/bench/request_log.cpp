#include "bench/request_log.h"

#include <utility>

#include "base/error.h"
#include "bench/lines.h"

namespace reprise::bench {
namespace {

std::string path_for(const Json& body) {
  if (body.contains("prompt")) return "/v1/completions";
  if (body.contains("input")) return "/v1/responses";
  if (body.contains("messages"))
    return body.contains("system") ? "/v1/messages" : "/v1/chat/completions";
  throw Error("it has no messages, input or prompt");
}

LoggedRequest read_line(size_t number, std::string_view line) {
  Json json = parse_json(line);
  if (!member(json, "body").is_object()) return {number, path_for(json), std::move(json)};
  const Json& path = member(json, "path");
  if (path.is_null()) return {number, path_for(json["body"]), std::move(json["body"])};
  // Anything else, appended to the server's address, could name another host.
  if (!path.is_string() || !path.get<std::string>().starts_with('/'))
    throw Error("its path does not start with /");
  return {number, path.get<std::string>(), std::move(json["body"])};
}

}  // namespace

void read_request_log(const std::string& file, const std::function<void(LoggedRequest)>& take) {
  read_lines(file, [&](size_t number, std::string_view line) {
    LoggedRequest request;
    try {
      request = read_line(number, line);
    } catch (const Error& error) {
      throw Error("{} line {} is no request: {}", file, number, error.what());
    }
    take(std::move(request));
  });
}

}  // namespace reprise::bench
