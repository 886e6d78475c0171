#include "engine/llama/state_mover.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "base/error.h"
#include "base/page_store.h"
#include "engine/llama/batch.h"
#include "model/libllama.h"

namespace reprise::llama {
namespace {

constexpr llama_state_seq_flags kWhole = 0;
constexpr llama_state_seq_flags kCheckpoint = LLAMA_STATE_SEQ_FLAGS_PARTIAL_ONLY;
constexpr size_t kSizeBytes = sizeof(uint64_t);

size_t stored_size(const std::byte* first_page) {
  uint64_t size = 0;
  std::memcpy(&size, first_page, kSizeBytes);
  return size;
}

void store_size(void* target, uint64_t size) {
  std::memcpy(target, &size, kSizeBytes);
}

}  // namespace

StateMover::StateMover(llama_context* context, llama_seq_id spare)
    : context_(context), memory_(llama_get_memory(context)), spare_(spare) {
  const std::span<const uint8_t> empty = get(spare_, kCheckpoint);
  empty_checkpoint_.assign(empty.begin(), empty.end());
  const llama_model* model = llama_get_model(context);

  std::array<size_t, 2> pages{};
  std::array<size_t, 2> checkpoints{};
  for (size_t index = 0; index < 2; ++index) {
    Batch batch(context);
    batch.add(0, index, Tokens{0}, 1);
    batch.decode();
    share(0, spare_, 0, index + 1);
    // Asked for a checkpoint, a dense model gives nothing in some builds and everything in others.
    const size_t size = size_of(spare_, kCheckpoint);
    const bool is_dense = size == empty_checkpoint_.size() ||
                          (size == size_of(spare_, kWhole) && !llama_model_is_recurrent(model));
    if (!is_dense) {
      const std::span<const uint8_t> state = get(spare_, kCheckpoint);
      checkpoint_header_ =
          static_cast<size_t>(std::ranges::mismatch(state, empty_checkpoint_).in1 - state.begin());
      checkpoint_.fixed_bytes = checkpoints[index] = kSizeBytes + state.size();
    }
    pages[index] = kSizeBytes + spare_without_checkpoint().size();
    drop(spare_);
  }
  llama_memory_clear(memory_, false);

  checkpoint_.window_token_bytes = checkpoints[1] - checkpoints[0];
  checkpoint_.fixed_bytes = checkpoints[0] - checkpoint_.window_token_bytes;
  checkpoint_.window =
      checkpoint_.window_token_bytes > 0 ? static_cast<size_t>(llama_model_n_swa(model)) : 0;
  // A purely recurrent model has next to nothing to put in a page, but its checkpoints need some.
  constexpr size_t kLeastBytes = 1024;
  constexpr size_t kMostCheckpointPages = 4096;
  page_ = {kPageTokens, std::max({pages[0] + ((kPageTokens - 1) * (pages[1] - pages[0])),
                                  kLeastBytes, checkpoint_.most_bytes() / kMostCheckpointPages})};
}

void StateMover::save_page(llama_seq_id sequence, size_t begin, size_t end, std::byte* page) {
  share(sequence, spare_, begin, end);
  const std::span<const uint8_t> state = spare_without_checkpoint();
  drop(spare_);
  if (kSizeBytes + state.size() > page_.bytes) throw Error("libllama's state outgrew its page");
  store_size(page, state.size());
  std::memcpy(page + kSizeBytes, state.data(), state.size());
  // What other text has left there must not go to the tiers with it.
  std::fill(page + kSizeBytes + state.size(), page + page_.bytes, std::byte());
}

void StateMover::load_page(llama_seq_id sequence, size_t begin, size_t end, const std::byte* page) {
  set(spare_, kWhole, {reinterpret_cast<const uint8_t*>(page) + kSizeBytes, stored_size(page)});
  share(spare_, sequence, begin, end);
  drop(spare_);
}

bool StateMover::save_checkpoint(llama_seq_id sequence, size_t length, PageTable pages) {
  const size_t first = length - std::min(length, checkpoint_.window);
  const bool is_latest = std::cmp_equal(llama_memory_seq_pos_max(memory_, sequence) + 1, length);
  if (!is_latest && std::cmp_greater(llama_memory_seq_pos_min(memory_, sequence), first))
    return false;
  share(sequence, spare_, first, length);
  const std::span<const uint8_t> state = get(spare_, kCheckpoint, kSizeBytes);
  drop(spare_);
  const size_t size = kSizeBytes + state.size();
  if (size > pages.size() * page_.bytes) throw Error("libllama's state outgrew its checkpoint");
  store_size(buffer_.data(), state.size());
  HostPages::write(pages, page_.bytes, 0, std::as_bytes(std::span(buffer_).first(size)));
  // libllama sums over cells in the order in which they lie. With its window laid out anew, the
  // sequence goes on with the same bits as one that is restored here, and attends over fewer cells.
  if (is_latest && checkpoint_.window > 0 && first > 0) set(sequence, kCheckpoint, state);
  return true;
}

void StateMover::load_checkpoint(llama_seq_id sequence, PageTable pages) {
  const size_t size = kSizeBytes + stored_size(HostPages::address(pages.front()));
  buffer_.resize(std::max(buffer_.size(), size));
  HostPages::read(pages, page_.bytes, 0, std::as_writable_bytes(std::span(buffer_).first(size)));
  set(sequence, kCheckpoint, std::span(buffer_).subspan(kSizeBytes, size - kSizeBytes));
}

void StateMover::share(llama_seq_id from, llama_seq_id to, size_t begin, size_t end) {
  llama_memory_seq_cp(memory_, from, to, static_cast<llama_pos>(begin),
                      static_cast<llama_pos>(end));
}

void StateMover::drop(llama_seq_id sequence) {
  llama_memory_seq_rm(memory_, sequence, -1, -1);
}

size_t StateMover::size_of(llama_seq_id sequence, llama_state_seq_flags part) const {
  return llama_state_seq_get_size_ext(context_, sequence, part);
}

std::span<uint8_t> StateMover::get(llama_seq_id sequence, llama_state_seq_flags part,
                                   size_t offset) {
  const size_t size = size_of(sequence, part);
  buffer_.resize(std::max(buffer_.size(), offset + size));
  capture_ggml_log();
  if (llama_state_seq_get_data_ext(context_, &buffer_[offset], size, sequence, part) != size) {
    drop(spare_);
    throw Error("libllama could not save a sequence: {}", first_ggml_error());
  }
  return std::span(buffer_).subspan(offset, size);
}

void StateMover::set(llama_seq_id sequence, llama_state_seq_flags part,
                     std::span<const uint8_t> state) {
  capture_ggml_log();
  if (llama_state_seq_set_data_ext(context_, state.data(), state.size(), sequence, part) !=
      state.size()) {
    drop(spare_);
    throw Error("libllama could not restore a sequence: {}", first_ggml_error());
  }
}

std::span<const uint8_t> StateMover::spare_without_checkpoint() {
  if (!checkpoint_.needed()) return get(spare_, kWhole);
  // This takes the recurrent state from the spare, but not its sliding-window cells.
  set(spare_, kCheckpoint, empty_checkpoint_);
  const size_t checkpoint_size = size_of(spare_, kCheckpoint);
  // Those come last in the whole state, where the empty checkpoint's ending replaces them. That
  // leans on a private layout, which the self-test guards.
  const std::span<uint8_t> state = get(spare_, kWhole);
  if (checkpoint_size == empty_checkpoint_.size()) return state;
  const std::span ending = std::span(empty_checkpoint_).subspan(checkpoint_header_);
  const size_t kept = state.size() - checkpoint_size + checkpoint_header_;
  std::ranges::copy(ending, state.subspan(kept).begin());
  return state.first(kept + ending.size());
}

}  // namespace reprise::llama
