#include "engine/llama/state_mover.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <utility>

#include "base/error.h"
#include "engine/llama/batch.h"
#include "engine/llama/placement.h"
#include "engine/llama/saved_pages.h"
#include "model/libllama.h"

namespace reprise::llama {
namespace {

constexpr llama_state_seq_flags kWhole = 0;
constexpr llama_state_seq_flags kCheckpoint = LLAMA_STATE_SEQ_FLAGS_PARTIAL_ONLY;
constexpr size_t kSizeBytes = SavedPages::kSizeBytes;

// A purely recurrent model has next to nothing to put in a page, but its checkpoints need some.
constexpr size_t kLeastPageBytes = 1024;

size_t buffers_for(const Tuning& tuning) {
  return tuning.copy_threads > 0 ? 2 : 1;
}

// How many parts of so many tokens the range is cut into.
size_t parts_of(const CellRange& range, size_t tokens) {
  return ceil_div(range.end - range.begin, tokens);
}

CellRange part_of(CellRange range, size_t tokens, size_t index) {
  range.begin += index * tokens;
  range.end = std::min(range.end, range.begin + tokens);
  return range;
}

std::vector<PageId> pages_of(const CellRange& range, PageTable pages) {
  const PageTable own = pages.subspan(range.begin / kPageTokens, parts_of(range, kPageTokens));
  return {own.begin(), own.end()};
}

// What one of its pages holds of a checkpoint's state, and where in that page.
template <class Byte>
std::pair<std::span<Byte>, size_t> part_in_page(std::span<Byte> state, size_t page_bytes,
                                                size_t page) {
  const size_t offset = page == 0 ? kSizeBytes : 0;
  const std::span rest = state.subspan((page * page_bytes) + offset - kSizeBytes);
  return {rest.first(std::min(rest.size(), page_bytes - offset)), offset};
}

}  // namespace

StateMover::StateMover(llama_context* context, std::optional<llama_seq_id> spare,
                       const Tuning& tuning, ggml_backend_buffer_type_t pinned)
    : context_(context),
      memory_(llama_get_memory(context)),
      spare_(spare.value_or(0)),
      gathers_unpinned_(tuning.gathers_unpinned),
      staging_(pinned, buffers_for(tuning)),
      unpinned_(ggml_backend_cpu_buffer_type(), buffers_for(tuning)),
      copier_(tuning.copy_threads) {
  if (!spare) {
    page_ = {kPageTokens, kLeastPageBytes};
    return;
  }
  probe();
  if (layout_ && tuning.copy_threads > 0) {
    // A step that starts within a page saves that page again.
    const size_t pages =
        std::max((kStepTokens / kPageTokens) + 1, tuning.transfer_bytes / page_.bytes);
    transfer_tokens_ = std::min<size_t>(pages, page_.pages_for(llama_n_ctx(context))) * kPageTokens;
  }
  // libllama saves cells together with those of them that are in the sliding window.
  const size_t window_bytes =
      checkpoint_.window > 0 ? checkpoint_.bytes_at(transfer_tokens_) : empty_checkpoint_.size();
  const size_t bytes = std::max((transfer_tokens_ / kPageTokens * page_.bytes) + window_bytes,
                                checkpoint_.most_bytes());
  // Pinning memory and its first touch are slow beside a GPU, so no request should wait for them.
  if (tuning.copy_threads > 0) staging_.reserve(bytes);
  host_bytes_ = bytes * buffers_for(tuning) * (gathers_unpinned_ ? 2 : 1);
}

void StateMover::probe() {
  Staging::Buffer buffer(ggml_backend_cpu_buffer_type());
  const auto copy_of = [](State state) { return std::vector(state.begin(), state.end()); };
  empty_checkpoint_ = copy_of(get(spare_, kCheckpoint, buffer));
  const llama_model* model = llama_get_model(context_);

  std::array<std::vector<uint8_t>, 2> cells;
  std::array<size_t, 2> checkpoints{};
  for (size_t index = 0; index < 2; ++index) {
    Batch batch(context_);
    batch.add(0, index, Tokens{static_cast<Token>(index)}, 1);
    batch.decode();
    share(0, spare_, 0, index + 1);
    // Asked for a checkpoint, a dense model gives nothing in some builds and everything in others.
    const size_t size = size_of(spare_, kCheckpoint);
    const bool is_dense = size == empty_checkpoint_.size() ||
                          (size == size_of(spare_, kWhole) && !llama_model_is_recurrent(model));
    if (!is_dense) {
      const State state = get(spare_, kCheckpoint, buffer);
      checkpoint_header_ =
          static_cast<size_t>(std::ranges::mismatch(state, empty_checkpoint_).in1 - state.begin());
      checkpoint_.fixed_bytes = checkpoints[index] = kSizeBytes + state.size();
    }
    cells[index] = copy_of(spare_without_checkpoint(buffer));
    drop(spare_);
  }
  layout_ = StateLayout::learn(cells[0], get_cells({0, 1, 2}, buffer), cells[1]);
  clear(false);

  checkpoint_.window_token_bytes = checkpoints[1] - checkpoints[0];
  checkpoint_.fixed_bytes = checkpoints[0] - checkpoint_.window_token_bytes;
  checkpoint_.window =
      checkpoint_.window_token_bytes > 0 ? static_cast<size_t>(llama_model_n_swa(model)) : 0;
  const size_t cell_bytes = cells[1].size() - cells[0].size();
  constexpr size_t kMostCheckpointPages = 4096;
  page_ = {kPageTokens,
           std::max({kSizeBytes + cells[0].size() + ((kPageTokens - 1) * cell_bytes),
                     kLeastPageBytes, checkpoint_.most_bytes() / kMostCheckpointPages})};
}

std::unique_ptr<PageStore> StateMover::make_pages(size_t count) {
  return std::make_unique<SavedPages>(page_.bytes, count, copier_);
}

void StateMover::save_pages(const CellRange& range, PageTable pages) {
  for (size_t index = 0; index < parts_of(range, transfer_tokens_); ++index) {
    const CellRange part = part_of(range, transfer_tokens_, index);
    Staging::Buffer& buffer = buffer_for(part);
    const State state = get_cells(part, buffer);
    if (layout_ ? state.size() != layout_->bytes(part.end - part.begin)
                : kSizeBytes + state.size() > page_.bytes) {
      throw Error("libllama saved {} bytes for {} tokens, which do not fit their pages",
                  state.size(), part.end - part.begin);
    }
    const auto fill_page = [this, state, part, own = pages_of(part, pages)](size_t page) {
      if (!layout_) {
        std::ranges::copy(state, SavedPages::start_state(own[page], state.size()));
        return;
      }
      const CellRange cells = part_of(part, kPageTokens, page);
      uint8_t* target = SavedPages::start_state(own[page], layout_->bytes(cells.end - cells.begin));
      layout_->write_frame(target, cells.end - cells.begin);
      layout_->copy_cells(state, target, cells.begin, cells.end);
    };
    buffer.copy = copier_.post(parts_of(part, kPageTokens), fill_page);
  }
}

void StateMover::load_pages(const CellRange& range, PageTable pages) {
  if (range.begin == range.end) return;
  if (transfer_tokens_ > kPageTokens) return load_in_bulk(range, pages);
  copier_.drain();
  for (size_t index = 0; PageId page : pages_of(range, pages))
    set_cells(part_of(range, kPageTokens, index++), SavedPages::state_in(page, page_.bytes));
}

// The copier joins the pages of the next transfer while libllama loads those of this one.
void StateMover::load_in_bulk(const CellRange& range, PageTable pages) {
  struct Transfer {
    CellRange part;
    Staging::Buffer* buffer = nullptr;
    std::span<uint8_t> state;
    std::shared_ptr<std::atomic<size_t>> cells;
  };
  const auto join = [&](size_t index) {
    const CellRange part = part_of(range, transfer_tokens_, index);
    Staging::Buffer& buffer = buffer_for(part);
    const std::span state = buffer.first(layout_->bytes(part.end - part.begin));
    const auto cells = std::make_shared<std::atomic<size_t>>();
    layout_->write_frame(state.data(), part.end - part.begin);
    const auto read_page = [this, state, part, cells, own = pages_of(part, pages)](size_t page) {
      *cells += layout_->copy_cells(SavedPages::state_in(own[page], page_.bytes), state.data(),
                                    part.begin, part.end);
    };
    buffer.copy = copier_.post(parts_of(part, kPageTokens), read_page);
    return Transfer{part, &buffer, state, cells};
  };

  const size_t count = parts_of(range, transfer_tokens_);
  Transfer next = join(0);
  for (size_t index = 1; index <= count; ++index) {
    const auto [part, buffer, state, cells] =
        std::exchange(next, index < count ? join(index) : Transfer());
    buffer->wait();
    if (*cells != part.end - part.begin)
      throw Error("the pages of positions {} to {} do not hold their state", part.begin, part.end);
    set_cells(part, state);
  }
}

bool StateMover::save_checkpoint(llama_seq_id sequence, size_t length, PageTable pages) {
  const size_t first = length - std::min(length, checkpoint_.window);
  const bool is_latest = std::cmp_equal(llama_memory_seq_pos_max(memory_, sequence) + 1, length);
  if (!is_latest && std::cmp_greater(llama_memory_seq_pos_min(memory_, sequence), first))
    return false;
  Staging::Buffer& buffer = staging_.next();
  share(sequence, spare_, first, length);
  const State state = get(spare_, kCheckpoint, buffer);
  drop(spare_);
  const size_t count = ceil_div(kSizeBytes + state.size(), page_.bytes);
  if (count > pages.size()) throw Error("libllama's state outgrew its checkpoint");
  buffer.copy = copier_.post(
      count, [this, state, own = std::vector(pages.begin(), pages.end())](size_t page) {
        if (page == 0) SavedPages::start_state(own[0], state.size());
        const auto [part, offset] = part_in_page(state, page_.bytes, page);
        HostPages::write({&own[page], 1}, page_.bytes, offset, std::as_bytes(part));
      });
  // libllama sums over cells in the order in which they lie. With its window laid out anew, the
  // sequence goes on with the same bits as one that is restored here, and attends over fewer cells.
  if (is_latest && checkpoint_.window > 0 && first > 0) set(sequence, kCheckpoint, state);
  return true;
}

void StateMover::load_checkpoint(llama_seq_id sequence, PageTable pages) {
  copier_.drain();
  const size_t size = SavedPages::state_in(pages.front(), pages.size() * page_.bytes).size();
  const std::span state = staging_.next().first(size);
  copier_.post(ceil_div(kSizeBytes + size, page_.bytes), [&](size_t page) {
    const auto [part, offset] = part_in_page(state, page_.bytes, page);
    HostPages::read(pages.subspan(page, 1), page_.bytes, offset, std::as_writable_bytes(part));
  });
  copier_.drain();
  set(sequence, kCheckpoint, state);
}

void StateMover::reload(const CellRange& range) {
  Staging::Buffer aside(ggml_backend_cpu_buffer_type());
  const State checkpoint = checkpoint_.needed() ? get(range.sequence, kCheckpoint, aside) : State();
  for (size_t index = 0; index < parts_of(range, transfer_tokens_); ++index) {
    const CellRange part = part_of(range, transfer_tokens_, index);
    const State state = get_cells(part, buffer_for(part));
    remove(part);
    set_cells(part, state);
  }
  if (!checkpoint.empty()) set(range.sequence, kCheckpoint, checkpoint);
}

void StateMover::share(llama_seq_id from, llama_seq_id to, size_t begin, size_t end) {
  llama_memory_seq_cp(memory_, from, to, static_cast<llama_pos>(begin),
                      static_cast<llama_pos>(end));
}

void StateMover::remove(const CellRange& range) {
  // libllama refuses to shorten a sequence that has recurrent state.
  if (checkpoint_.needed()) set(range.sequence, kCheckpoint, empty_checkpoint_);
  if (!llama_memory_seq_rm(memory_, range.sequence, static_cast<llama_pos>(range.begin),
                           static_cast<llama_pos>(range.end))) {
    throw Error("libllama cannot remove part of a sequence of this model");
  }
}

void StateMover::drop(llama_seq_id sequence) {
  llama_memory_seq_rm(memory_, sequence, -1, -1);
}

void StateMover::clear(bool wipes) {
  llama_memory_clear(memory_, wipes);
}

Staging::Buffer& StateMover::buffer_for(const CellRange& range) {
  return (gathers_unpinned_ && range.is_scattered ? unpinned_ : staging_).next();
}

size_t StateMover::size_of(llama_seq_id sequence, llama_state_seq_flags part) const {
  return llama_state_seq_get_size_ext(context_, sequence, part);
}

std::span<uint8_t> StateMover::get(llama_seq_id sequence, llama_state_seq_flags part,
                                   Staging::Buffer& buffer) try {
  const std::span state = buffer.first(size_of(sequence, part));
  capture_ggml_log();
  if (llama_state_seq_get_data_ext(context_, state.data(), state.size(), sequence, part) !=
      state.size()) {
    throw Error("libllama could not save a sequence: {}", first_ggml_error());
  }
  return state;
} catch (const Error&) {
  drop(spare_);
  throw;
}

void StateMover::set(llama_seq_id sequence, llama_state_seq_flags part, State state) {
  capture_ggml_log();
  const size_t read =
      llama_state_seq_set_data_ext(context_, state.data(), state.size(), sequence, part);
  if (read == 0 || read != state.size()) {
    drop(spare_);
    throw Error("libllama could not restore a sequence: {}", first_ggml_error());
  }
}

State StateMover::get_cells(const CellRange& range, Staging::Buffer& buffer) {
  share(range.sequence, spare_, range.begin, range.end);
  const State state = spare_without_checkpoint(buffer);
  drop(spare_);
  return state;
}

void StateMover::set_cells(const CellRange& range, State state) {
  set(spare_, kWhole, state);
  share(spare_, range.sequence, range.begin, range.end);
  drop(spare_);
}

State StateMover::spare_without_checkpoint(Staging::Buffer& buffer) {
  if (!checkpoint_.needed()) return get(spare_, kWhole, buffer);
  // This takes the recurrent state from the spare, but not its sliding-window cells.
  set(spare_, kCheckpoint, empty_checkpoint_);
  const size_t checkpoint_size = size_of(spare_, kCheckpoint);
  // Those come last in the whole state, where the empty checkpoint's ending replaces them. That
  // leans on a private layout, which the self-test guards.
  const std::span<uint8_t> state = get(spare_, kWhole, buffer);
  if (checkpoint_size == empty_checkpoint_.size()) return state;
  const std::span ending = std::span(empty_checkpoint_).subspan(checkpoint_header_);
  const size_t kept = state.size() - checkpoint_size + checkpoint_header_;
  std::ranges::copy(ending, state.subspan(kept).begin());
  return state.first(kept + ending.size());
}

}  // namespace reprise::llama
