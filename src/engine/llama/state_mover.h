#pragma once

#include <llama.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "base/page_store.h"
#include "base/tokens.h"
#include "engine/llama/copier.h"
#include "engine/llama/staging.h"
#include "engine/llama/state_layout.h"
#include "engine/llama/tuning.h"

namespace reprise::llama {

constexpr size_t kPageTokens = 64;

/// Some positions of a sequence.
struct CellRange {
  llama_seq_id sequence = 0;
  size_t begin = 0;
  size_t end = 0;
  /// The range's cells lie in many short runs.
  bool is_scattered = false;
};

/// Moves state between a libllama context and the cache's pages. Every failure throws Error.
///
/// libllama saves and loads whole sequences only. So cells are lent to a spare sequence, which is
/// saved or loaded in their place. Each such transfer stalls a GPU, so there it takes many pages at
/// once, and the copier splits or joins them meanwhile. Otherwise, or if the layout of the state is
/// not understood, it takes one.
class StateMover {
 public:
  /// Learns the sizes and the layout by computing two tokens. The context must be empty, and is
  /// left so. `pinned` is the main memory that its device copies to best. Without a `spare`, it
  /// can only drop and clear.
  StateMover(llama_context* context, std::optional<llama_seq_id> spare, const Tuning& tuning,
             ggml_backend_buffer_type_t pinned);

  const PageShape& page() const { return page_; }
  const CheckpointShape& checkpoint() const { return checkpoint_; }
  /// The most main memory that it takes.
  size_t host_bytes() const { return host_bytes_; }
  /// Pages hold their cells in order of position, wherever those lay in the context.
  bool sorts_pages() const { return layout_.has_value(); }

  /// All pages that it is given must come from here.
  std::unique_ptr<PageStore> make_pages(size_t count);

  /// `pages` are the sequence's from its start, and the range begins where one of them does.
  void save_pages(const CellRange& range, PageTable pages);
  void load_pages(const CellRange& range, PageTable pages);

  /// False if the context no longer has the state at `length`.
  bool save_checkpoint(llama_seq_id sequence, size_t length, PageTable pages);
  /// The sequence's pages must be loaded first.
  void load_checkpoint(llama_seq_id sequence, PageTable pages);

  /// Takes a sequence's last cells out and loads them again, which puts them into the first free
  /// ones. No other sequence may hold them, and the model may have no sliding window.
  void reload(const CellRange& range);

  /// Gives `to` the cells of `from` in a range, with no copy. Its checkpoint is yet to be loaded.
  void share(llama_seq_id from, llama_seq_id to, size_t begin, size_t end);
  /// Removes a range of a sequence, after which its checkpoint has to be loaded again.
  void remove(const CellRange& range);
  void drop(llama_seq_id sequence);
  /// Drops all sequences. If `wipes`, it also zeroes their cells.
  void clear(bool wipes);

 private:
  void probe();
  Staging::Buffer& buffer_for(const CellRange& range);
  void load_in_bulk(const CellRange& range, PageTable pages);
  size_t size_of(llama_seq_id sequence, llama_state_seq_flags part) const;
  std::span<uint8_t> get(llama_seq_id sequence, llama_state_seq_flags part,
                         Staging::Buffer& buffer);
  void set(llama_seq_id sequence, llama_state_seq_flags part, State state);
  State get_cells(const CellRange& range, Staging::Buffer& buffer);
  void set_cells(const CellRange& range, State state);
  State spare_without_checkpoint(Staging::Buffer& buffer);

  llama_context* context_;
  llama_memory_t memory_;
  llama_seq_id spare_;
  bool gathers_unpinned_;
  PageShape page_;
  CheckpointShape checkpoint_;
  std::optional<StateLayout> layout_;
  size_t transfer_tokens_ = kPageTokens;
  size_t host_bytes_ = 0;
  std::vector<uint8_t> empty_checkpoint_;
  size_t checkpoint_header_ = 0;  // The bytes with which every checkpoint starts.
  Staging staging_;
  Staging unpinned_;
  Copier copier_;  // Its copies use the members above, so it is destroyed first.
};

}  // namespace reprise::llama
