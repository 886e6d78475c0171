#include "engine/weight_files/mapped.h"

#include <utility>

#include "base/parallel.h"

namespace reprise::weight_files {

Mapped::Mapped(File file, const Content& content, size_t threads)
    : file_(std::move(file)),
      stamp_(file_.stamp()),
      mapping_(file_.descriptor(), content.file_bytes()),
      passed_(std::async(std::launch::async, &Mapped::check, this, content, threads)) {
  file_.mark_used();
}

Mapped::~Mapped() {
  is_closing_ = true;
  passed_.wait();
  file_.mark_used();
}

bool Mapped::is_sound() const {
  return passed_.get() && !mapping_.has_faulted() && file_.stamp() == stamp_;
}

bool Mapped::check(const Content& content, size_t threads) {
  std::atomic<bool> is_damaged = false;
  parallel_for(content.chunks(), threads, [&](size_t task, size_t /*thread*/) {
    // The tables go first, so that they and not the matrices give way if memory is short.
    const size_t chunk = (task + (content.tables_offset / kChunkBytes)) % content.chunks();
    if (!is_closing_ && !is_damaged && !File::is_intact(content, bytes(), chunk)) is_damaged = true;
  });
  mapping_.expect_sparse_reads(content.tables_offset);
  if (is_damaged) remove();
  return !is_damaged;
}

}  // namespace reprise::weight_files
