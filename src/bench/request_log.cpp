#include "bench/request_log.h"

#include <zlib.h>

#include <cerrno>
#include <memory>
#include <system_error>
#include <utility>

#include "base/error.h"
#include "base/size.h"
#include "base/text.h"

namespace reprise::bench {
namespace {

constexpr size_t kMaxLineBytes = size_t{128} << 20U;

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
  const std::unique_ptr<gzFile_s, int (*)(gzFile)> log(gzopen(file.c_str(), "rb"), gzclose);
  if (!log) throw Error("cannot read {}: {}", file, std::generic_category().message(errno));
  size_t number = 0;
  std::string line;
  const auto end_line = [&] {
    ++number;
    const std::string text = std::exchange(line, {});
    if (trim(text).empty()) return;
    LoggedRequest request;
    try {
      request = read_line(number, text);
    } catch (const Error& error) {
      throw Error("{} line {} is no request: {}", file, number, error.what());
    }
    take(std::move(request));
  };

  std::string chunk(size_t{1} << 16U, '\0');
  for (int size = 1; size > 0;) {
    size = gzread(log.get(), chunk.data(), static_cast<unsigned>(chunk.size()));
    int status = Z_OK;
    if (const char* reason = gzerror(log.get(), &status); status != Z_OK)
      throw Error("cannot read {}", reason);
    for (const char byte : std::string_view(chunk.data(), static_cast<size_t>(size))) {
      byte == '\n' ? end_line() : line.push_back(byte);
    }
    if (line.size() > kMaxLineBytes)
      throw Error("{} line {} is longer than {}", file, number + 1, format_size(kMaxLineBytes));
  }
  end_line();
}

}  // namespace reprise::bench
