#pragma once

#include <sys/stat.h>

#include <chrono>

namespace reprise {

/// A file's times, which Linux and macOS name differently.
struct FileTimes {
  explicit FileTimes(const struct stat& status)
#ifdef __APPLE__
      : modified(status.st_mtimespec),
        changed(status.st_ctimespec){}
#else
      : modified(status.st_mtim), changed(status.st_ctim) {
  }
#endif

        /// When its content was last written.
        timespec modified;
  /// When its content or its attributes were. No program can set this back.
  timespec changed;
};

inline std::chrono::nanoseconds since_epoch(const timespec& time) {
  return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

}  // namespace reprise
