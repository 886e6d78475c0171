#pragma once

#include <functional>
#include <string>

#include "logs/lines.h"

namespace reprise::logs {

/// Appends more of a text, or returns false at its end.
using TextSource = std::function<bool(std::string&)>;

/// Cuts JSON of any size into records, and holds one at a time. A record is an object at the top,
/// in an array there, or in the list that an export wraps it in, such as HAR's `log.entries`. Text
/// that is broken comes with a fault, and reading goes on at the next line that opens a value.
void read_json_records(const TextSource& source, const std::function<void(const Line&)>& take);

}  // namespace reprise::logs
