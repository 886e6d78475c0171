#pragma once

#include <llama.h>

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "base/tokens.h"

namespace reprise::llama {

constexpr size_t kPageTokens = 64;

/// Moves state between a libllama context and the cache's pages. Every failure throws Error.
///
/// libllama saves and loads whole sequences only. So a page's cells are lent to a spare sequence,
/// which is saved or loaded in their place. A page or checkpoint is a 64-bit size and then what
/// libllama wrote.
class StateMover {
 public:
  /// Learns the sizes by computing two tokens. The context must be empty, and is left so.
  StateMover(llama_context* context, llama_seq_id spare);

  const PageShape& page() const { return page_; }
  const CheckpointShape& checkpoint() const { return checkpoint_; }

  /// The positions are within one page, and `begin` is its first.
  void save_page(llama_seq_id sequence, size_t begin, size_t end, std::byte* page);
  void load_page(llama_seq_id sequence, size_t begin, size_t end, const std::byte* page);

  /// False if the context no longer has the state at `length`.
  bool save_checkpoint(llama_seq_id sequence, size_t length, PageTable pages);
  /// After the sequence's pages.
  void load_checkpoint(llama_seq_id sequence, PageTable pages);

  /// Gives `to` the cells of `from` in a range, with no copy. Its checkpoint is yet to be loaded.
  void share(llama_seq_id from, llama_seq_id to, size_t begin, size_t end);
  void drop(llama_seq_id sequence);

 private:
  size_t size_of(llama_seq_id sequence, llama_state_seq_flags part) const;
  std::span<uint8_t> get(llama_seq_id sequence, llama_state_seq_flags part, size_t offset = 0);
  void set(llama_seq_id sequence, llama_state_seq_flags part, std::span<const uint8_t> state);
  std::span<const uint8_t> spare_without_checkpoint();

  llama_context* context_;
  llama_memory_t memory_;
  llama_seq_id spare_;
  PageShape page_;
  CheckpointShape checkpoint_;
  std::vector<uint8_t> empty_checkpoint_;
  size_t checkpoint_header_ = 0;  // The bytes with which every checkpoint starts.
  std::vector<uint8_t> buffer_;
};

}  // namespace reprise::llama
