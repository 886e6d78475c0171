#include "telemetry/request_recorder.h"

#include <spdlog/spdlog.h>

#include <algorithm>

#include "base/digest.h"
#include "base/error.h"
#include "base/text.h"

namespace reprise {

RequestRecorder::RequestRecorder(const std::string& path) {
  if (!path.empty()) file_.emplace(path, RawFile::Mode::kAppend);
}

void RequestRecorder::add(int64_t unix_ms, const std::string& path, std::string_view body,
                          const Json& response) {
  if (!file_) return;
  std::string line =
      fmt::format(R"({{"time":{},"path":{},"response":{},"body":{}}})", unix_ms, dump_json(path),
                  dump_json(response), without_byte_order_mark(body));
  std::ranges::replace_if(line, [](char c) { return c == '\n' || c == '\r'; }, ' ');
  // A line that was cut short must not spoil the next.
  if (has_failed_) line.insert(0, "\n");
  try {
    file_->write(bytes_of(line += '\n'));
    has_failed_ = false;
  } catch (const Error& error) {
    if (!has_failed_.exchange(true)) spdlog::warn("record: {}", error.what());
  }
}

}  // namespace reprise
