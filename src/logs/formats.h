// The formats of logs. Each has one small reader, in formats/.
#pragma once

#include <functional>
#include <optional>

#include "logs/entry.h"

namespace reprise::logs {

/// What a reader makes of a record of its own format, which is often no request.
struct Reading {
  std::optional<Entry> entry;
};

/// Reads the records of one file in turn. It returns none for a record of another format, which it
/// then leaves as it was, and throws Error for a bad one of its own.
using Reader = std::function<std::optional<Reading>(Json& record)>;

Reader claude_code_reader();
Reader codex_reader();
Reader pi_reader();
std::optional<Reading> read_litellm(Json& record);
std::optional<Reading> read_langfuse(Json& record);
std::optional<Reading> read_open_telemetry(Json& record);
std::optional<Reading> read_har(Json& record);
std::optional<Reading> read_batch(Json& record);
/// A request's body, alone or with its path, time and response.
std::optional<Reading> read_plain(Json& record);

}  // namespace reprise::logs
