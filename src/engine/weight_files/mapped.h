#pragma once

#include <atomic>
#include <cstddef>
#include <filesystem>
#include <future>

#include "base/guarded_mapping.h"
#include "engine/weight_files/file.h"

namespace reprise::weight_files {

/// A weight file in use. Threads of its own check all of it once, which also brings it into memory,
/// so that start-up need not wait. A file that fails the check is removed.
class Mapped {
 public:
  /// `file` holds `content`, and has its shared lock. Throws Error.
  Mapped(File file, const Content& content, size_t threads);
  Mapped(const Mapped&) = delete;
  Mapped& operator=(const Mapped&) = delete;
  ~Mapped();

  const std::filesystem::path& path() const { return file_.path(); }
  /// Reading these never ends the process, whatever happens to the file.
  Bytes bytes() const { return mapping_.bytes(); }
  /// Whether all that has been read from `bytes` so far was the content. It waits for the check.
  /// After that it takes one system call.
  bool is_sound() const;
  /// Unlinks the file, where the folder allows it, so that a new one is written.
  void remove() const { file_.remove(); }

 private:
  bool check(const Content& content, size_t threads);

  File file_;
  File::Stamp stamp_;
  GuardedMapping mapping_;
  std::atomic<bool> is_closing_ = false;
  std::shared_future<bool> passed_;
};

}  // namespace reprise::weight_files
