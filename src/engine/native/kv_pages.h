#pragma once

#include <cstddef>

#include "base/page_store.h"
#include "engine/native/kernels.h"

namespace reprise::native {

class KvPages final : public HostPages {
 public:
  KvPages(const KvLayout& layout, size_t count)
      : HostPages(layout.page().bytes, count), layout_(layout) {}

  void trim(PageTable pages, size_t tokens, bool is_block) override;

 private:
  KvLayout layout_;
};

}  // namespace reprise::native
