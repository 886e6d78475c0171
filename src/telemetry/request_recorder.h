#pragma once

#include <atomic>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "base/files.h"
#include "base/json.h"

namespace reprise {

/// `--record`: appends requests to a log that `explain` and `bench replay` read. Safe to use from
/// any thread.
class RequestRecorder {
 public:
  /// With an empty path it records nothing. Throws Error if the file cannot be opened.
  explicit RequestRecorder(const std::string& path);

  bool is_on() const { return file_.has_value(); }

  /// `body` is valid JSON, and `path` has no query. A failure is logged.
  void add(int64_t unix_ms, const std::string& path, std::string_view body,
           const Json& response = nullptr);

 private:
  std::optional<RawFile> file_;
  std::atomic<bool> has_failed_ = false;
};

}  // namespace reprise
