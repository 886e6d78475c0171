#include "engine/llama/cell_keeper.h"

#include <algorithm>
#include <utility>

namespace reprise::llama {
namespace {

// Pages are loaded from their start, so cells that end short of the prefix end with a page.
size_t usable(size_t tokens, Prefix prefix) {
  return tokens == prefix.tokens.size() ? tokens : tokens / kPageTokens * kPageTokens;
}

}  // namespace

class CellKeeper::Slot final : public Sequence {
 public:
  Slot(CellKeeper& keeper, llama_seq_id slot) : id(slot), keeper_(keeper) {}
  ~Slot() override { keeper_.residents_.stop(id); }

  void save_pages(PageTable pages, size_t begin, size_t end) override {
    keeper_.mover_.save_pages(keeper_.range_of(id, begin / kPageTokens * kPageTokens, end), pages);
    keeper_.residents_.note_pages(id, pages, begin, end);
  }

  bool save_checkpoint(PageTable pages, size_t length) override {
    return keeper_.mover_.save_checkpoint(id, length, pages);
  }

  llama_seq_id id;

 private:
  CellKeeper& keeper_;
};

CellKeeper::CellKeeper(StateMover& mover, const Settings& settings)
    : mover_(mover),
      residents_(settings.sequences, kPageTokens),
      cells_(settings.cells),
      keep_idle_(settings.shares_cells ? settings.keep_idle : KeepIdle::kUntilAnotherRuns),
      shares_cells_(settings.shares_cells) {
  // The order of a sliding window's cells depends on the other windows in the context.
  if (mover.checkpoint().window > 0 || !mover.sorts_pages())
    keep_idle_ = std::min(keep_idle_, KeepIdle::kUntilOneStartsAlone);
}

std::unique_ptr<Sequence> CellKeeper::resume(Prefix prefix, PageTable pages, PageTable checkpoint) {
  const bool alone = !residents_.any_running();
  const bool in_place = alone && (keep_idle_ != KeepIdle::kAlways || tracking_ != Tracking::kExact);
  const Start start = in_place ? start_in_place(prefix, pages) : start_beside_others(prefix, pages);
  const llama_seq_id id = start.sequence;
  auto sequence = std::make_unique<Slot>(*this, id);
  lone_ = alone ? std::optional(id) : std::nullopt;

  // A failure may leave cells anywhere.
  const Tracking tracking = std::exchange(tracking_, Tracking::kLost);
  const size_t length = prefix.tokens.size();
  const bool ends_there = start.takes_over && residents_.length(id) == length;
  size_t kept = start.tokens;
  // An eviction may free cells before the sequence's own, which are then loaded again.
  while (true) {
    truncate(id, kept);
    make_room(length - kept);
    const size_t in_order = alone ? residents_.tokens_in_order(id) : kept;
    if (in_order == kept) break;
    kept = usable(in_order, prefix);
  }
  residents_.append(id, prefix.tokens.subspan(kept));
  if (kept < length) {
    mover_.load_pages(range_of(id, kept, length), pages);
    residents_.note_pages(id, pages, kept, length);
  }
  // A window is loaded even then, since that lays out its cells as in any other restore.
  const bool has_checkpoint = ends_there && kept == length && mover_.checkpoint().window == 0;
  if (!checkpoint.empty() && !has_checkpoint) mover_.load_checkpoint(id, checkpoint);
  tracking_ = tracking;
  return sequence;
}

void CellKeeper::forget() {
  for (const llama_seq_id sequence : residents_.idle()) residents_.remove(sequence);
  mover_.clear(true);
  tracking_ = Tracking::kExact;
}

llama_seq_id CellKeeper::id_of(const Slice& slice) {
  return static_cast<const Slot*>(slice.sequence)->id;
}

void CellKeeper::begin_step(std::span<const Slice> slices) {
  drop_unwanted();
  books_before_step_ = std::exchange(tracking_, Tracking::kLost);
  size_t tokens = 0;
  for (const Slice& slice : slices) tokens += slice.tokens.size();
  if (make_room(tokens) && lone_) restore_order(*lone_);
}

void CellKeeper::end_step(std::span<const Slice> slices) {
  for (const Slice& slice : slices) residents_.append(id_of(slice), slice.tokens);
  // With recurrent state, libllama takes the slices' tokens in another order.
  const bool is_reordered = mover_.checkpoint().needed() && slices.size() > 1;
  tracking_ = std::max(books_before_step_, is_reordered ? Tracking::kCountsOnly : Tracking::kExact);
}

// Each sequence needs cells of its own for its sliding window, so those count as not shared.
size_t CellKeeper::shareable(Prefix prefix) const {
  const size_t length = prefix.tokens.size();
  return shares_cells_ ? length - std::min(length, mover_.checkpoint().window) : 0;
}

CellKeeper::Overlap CellKeeper::closest_running(Prefix prefix) const {
  const Overlap found = residents_.closest_running(prefix.first(shareable(prefix)));
  return {found.sequence, usable(found.tokens, prefix)};
}

// Empties the context of all but the cells that would hold the prefix if it were loaded anew.
CellKeeper::Start CellKeeper::start_in_place(Prefix prefix, PageTable pages) {
  Overlap source;
  if (shares_cells_ && tracking_ == Tracking::kExact) {
    source = residents_.closest_idle(prefix, pages);
    source.tokens =
        usable(std::min(source.tokens, residents_.tokens_in_place(source.sequence)), prefix);
  }
  for (const llama_seq_id sequence : residents_.idle()) {
    if (source.tokens == 0 || sequence != source.sequence) drop(sequence);
  }
  if (source.tokens > 0) return take_over(source);
  mover_.clear(false);
  tracking_ = Tracking::kExact;
  return {residents_.start(prefix.cache_namespace, {})};
}

CellKeeper::Start CellKeeper::start_beside_others(Prefix prefix, PageTable pages) {
  drop_unwanted();
  Overlap source = closest_running(prefix);
  Overlap idle = residents_.closest_idle(prefix.first(shareable(prefix)), pages);
  idle.tokens = usable(idle.tokens, prefix);
  // The scheduler counts on what is shared with running sequences, so that may not get less.
  std::optional<llama_seq_id> spared;
  if (idle.tokens > source.tokens && residents_.holds(idle.sequence, source)) {
    if (residents_.is_continued_by(idle.sequence, prefix.tokens)) return take_over(idle);
    source = idle;
    spared = idle.sequence;
  }
  if (!residents_.any_unused()) {
    const std::optional<llama_seq_id> victim = residents_.least_useful(spared);
    if (!victim) return take_over(source);
    drop(*victim);
  }
  const llama_seq_id id = residents_.start(prefix.cache_namespace, source);
  if (source.tokens > 0) mover_.share(source.sequence, id, 0, source.tokens);
  return {id, source.tokens};
}

CellKeeper::Start CellKeeper::take_over(const Overlap& idle) {
  residents_.restart(idle.sequence);
  return {idle.sequence, idle.tokens, true};
}

CellRange CellKeeper::range_of(llama_seq_id sequence, size_t begin, size_t end) const {
  // Replies that run together take a cell each in turn.
  constexpr size_t kShortRun = 16;
  return {sequence, begin, end,
          residents_.runs(sequence, begin, end) > 1 + ((end - begin) / kShortRun)};
}

void CellKeeper::truncate(llama_seq_id sequence, size_t length) {
  if (length == residents_.length(sequence)) return;
  mover_.remove({sequence, length, residents_.length(sequence)});
  residents_.truncate(sequence, length);
}

// Moves a lone sequence into the cells that an eviction has freed before its own.
void CellKeeper::restore_order(llama_seq_id sequence) {
  const size_t length = residents_.length(sequence);
  if (residents_.tokens_in_order(sequence) == length) return;
  // With room to double, a long prompt moves no more than twice its length in all.
  make_room(length);
  for (bool has_dropped = true; std::exchange(has_dropped, false);) {
    const Overlap first_to_move{sequence, residents_.tokens_in_order(sequence) + 1};
    for (const llama_seq_id other : residents_.idle()) {
      if (!residents_.holds(other, first_to_move)) continue;
      drop(other);
      has_dropped = true;
    }
  }
  const size_t begin = residents_.tokens_in_order(sequence);
  residents_.reload(sequence, begin);
  mover_.reload(range_of(sequence, begin, length));
}

// Returns whether any idle sequence had to go.
bool CellKeeper::make_room(size_t cells) {
  bool has_dropped = false;
  while (residents_.used_cells() + cells > cells_) {
    const std::optional<llama_seq_id> victim = residents_.least_useful();
    if (!victim) break;
    drop(*victim);
    has_dropped = true;
  }
  return has_dropped;
}

// A sequence that left nothing in the cache cannot be resumed.
void CellKeeper::drop_unwanted() {
  const bool keeps_any = keep_idle_ != KeepIdle::kUntilAnotherRuns && tracking_ != Tracking::kLost;
  for (const llama_seq_id sequence : residents_.idle()) {
    if (!keeps_any || !residents_.has_pages(sequence)) drop(sequence);
  }
}

void CellKeeper::drop(llama_seq_id sequence) {
  mover_.drop(sequence);
  residents_.remove(sequence);
}

}  // namespace reprise::llama
