#pragma once

#include <cstddef>
#include <cstdint>

#include "base/page_store.h"
#include "engine/llama/copier.h"
#include "engine/llama/state_layout.h"

namespace reprise::llama {

/// The llama engine's pages, in main memory. A page or checkpoint is a 64-bit size and then a
/// `State`. The copier may still be writing pages that count as saved, so each call here comes
/// after the copies that were posted before it.
class SavedPages final : public HostPages {
 public:
  static constexpr size_t kSizeBytes = sizeof(uint64_t);

  /// The copier must outlive it.
  SavedPages(size_t page_bytes, size_t count, Copier& copier)
      : HostPages(page_bytes, count), page_bytes_(page_bytes), copier_(copier) {}
  ~SavedPages() override { copier_.drain(); }

  /// These two do not wait for the copier. The state is cut off at the end of `bytes`.
  static State state_in(PageId page, size_t bytes);
  /// Returns where the state goes.
  static uint8_t* start_state(PageId page, size_t size);

  void copy(PageId from, PageId to) override;
  void download(PageTable pages, size_t offset, std::span<std::byte> out) const override;
  void upload(PageTable pages, size_t offset, std::span<const std::byte> in) override;
  void trim(PageTable pages, size_t tokens, bool is_block) override;

 private:
  size_t page_bytes_;
  Copier& copier_;
};

}  // namespace reprise::llama
