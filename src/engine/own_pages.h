#pragma once

#include <cstddef>
#include <memory>
#include <vector>

#include "engine/engine.h"

namespace reprise {

/// All pages that one sequence of up to `tokens` needs outside a cache.
struct OwnPages {
  OwnPages(Engine& engine, size_t tokens) {
    const EngineInfo& info = engine.info();
    const size_t count = info.page.pages_for(tokens);
    const size_t block_pages = count * info.checkpoint.block_pages;
    all.resize(count + block_pages + ceil_div(info.checkpoint.most_bytes(), info.page.bytes));
    store = engine.make_pages(all.size());
    for (size_t i = 0; i < all.size(); ++i) all[i] = store->page(i);
    pages = PageTable(all).first(count);
    blocks = PageTable(all).subspan(count, block_pages);
    checkpoint = PageTable(all).subspan(count + block_pages);
  }

  std::unique_ptr<PageStore> store;
  std::vector<PageId> all;
  PageTable pages, blocks, checkpoint;
};

}  // namespace reprise
