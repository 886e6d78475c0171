#include "bench/request_log.h"

#include <utility>

#include "base/error.h"
#include "logs/entry.h"
#include "logs/lines.h"

namespace reprise::bench {
namespace {

LoggedRequest read_logged_request(const logs::Line& line) {
  Json json = parse_line(line);
  const bool is_bare = !member(json, "body").is_object();
  Json body = is_bare ? std::exchange(json, nullptr) : std::move(json["body"]);
  const Json& given = member(json, "path");
  const std::string path = given.is_null() ? logs::path_for(body) : string_in(given);
  if (given.is_null() && path.empty()) throw Error("it has no messages, input or prompt");
  // Anything else, appended to the server's address, could name another host.
  if (!path.starts_with('/')) throw Error("its path does not start with /");
  return {line.number, path, std::move(body)};
}

}  // namespace

void read_request_log(const std::string& file, const std::function<void(LoggedRequest)>& take) {
  logs::read_lines(file, [&](const logs::Line& line) {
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
