// Why a prompt was computed again.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace reprise {

enum class Reason : uint8_t {
  // The request changed.
  kTimestamp,
  kIdentifier,
  kWhitespace,
  kReordered,
  kTextChanged,
  kToolsChanged,
  kSettingChanged,
  kHistoryEdited,
  kHistoryTruncated,
  kCompacted,
  kImageChanged,
  // It has changed once, for the better.
  kFixApplied,
  // The server's side.
  kTemplate,
  kRetokenized,
  kEvicted,
  kExpired,
  kNoCheckpoint,
  // A provider's.
  kTooShort,
  kNoMarker,
  kUpstream,
  // A transcript shows the loss, and not its cause.
  kUnknown,
};

constexpr std::array<std::string_view, 21> kReasonNames = {
    "timestamp",     "identifier",      "whitespace",     "reordered",         "text_changed",
    "tools_changed", "setting_changed", "history_edited", "history_truncated", "compacted",
    "image_changed", "fix_applied",     "template",       "retokenized",       "evicted",
    "expired",       "no_checkpoint",   "too_short",      "no_marker",         "upstream",
    "unknown"};

constexpr std::string_view reason_name(Reason reason) {
  return kReasonNames[static_cast<size_t>(reason)];
}

struct Miss {
  enum class Area : uint8_t { kSettings, kTools, kSystem, kMessages };

  Reason reason = Reason::kTextChanged;
  Area area = Area::kMessages;
  /// In the request's own API.
  std::string path;
  /// Of the first character that differs, in code points.
  size_t offset = 0;
  /// Short excerpts around it.
  std::string was;
  std::string now;
  /// Those that had been computed before. An estimate.
  size_t lost_tokens = 0;
  std::string advice;
};

/// How a request differs from the earlier one that its client has named.
struct Comparison {
  bool found = false;
  size_t earlier_tokens = 0;
  std::optional<Miss> miss;
};

}  // namespace reprise
