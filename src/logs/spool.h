#pragma once

#include <cstdint>
#include <functional>

#include "base/sqlite.h"
#include "logs/entry.h"

namespace reprise::logs {

/// Puts any number of entries in the order of their times, with each request once, and a batch's
/// results with its requests. They wait in a temporary file that has no name. Failures throw Error.
class Spool {
 public:
  Spool();

  /// An entry with no time stays behind the one before it.
  void add(const Entry& entry);
  size_t size();
  void drain(const std::function<void(Entry)>& take);

 private:
  Database database_;
  int64_t last_time_ = 0;
};

}  // namespace reprise::logs
