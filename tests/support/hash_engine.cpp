#include "support/hash_engine.h"

#include <algorithm>
#include <limits>
#include <map>
#include <numeric>
#include <random>
#include <utility>
#include <vector>

#include "base/error.h"
#include "support/fake_state.h"

namespace reprise::testing {
namespace {

using States = std::vector<uint64_t>;

uint64_t& state_in(PageTable pages, size_t position) {
  return states_of(pages[position / kSlots])[position % kSlots];
}

void push_state(States& states, Token token) {
  const uint64_t before = states.empty() ? 1 : states.back();
  states.push_back((before ^ (before >> 29U) ^ static_cast<uint64_t>(token)) * 0x9E3779B97F4A7C15U);
}

Token token_after(const States& states) {
  return static_cast<Token>((std::reduce(states.begin(), states.end()) >> 32U) %
                            HashEngine::kPlainTokens);
}

constexpr size_t kBlockPages = 2;

CheckpointShape checkpoint_of(const HashEngine::Shape& shape) {
  CheckpointShape checkpoint = shape.is_recurrent ? kCheckpoints : CheckpointShape();
  if (shape.window == 0) return checkpoint;
  return {checkpoint.fixed_bytes, shape.window, kBlockPages * sizeof(uint64_t), kBlockPages,
          kSlots};
}

States states_in(PageTable pages, size_t length) {
  States states(length);
  for (size_t position = 0; position < length; ++position)
    states[position] = state_in(pages, position);
  return states;
}

}  // namespace

class HashEngine::Slot final : public Sequence {
 public:
  Slot(HashEngine& engine, States resumed) : states(std::move(resumed)), engine_(engine) {
    ++engine_.sequences_;
    engine_.used_cells_ += states.size();
  }
  ~Slot() override {
    --engine_.sequences_;
    engine_.used_cells_ -= states.size();
  }

  void save_pages(PageTable pages, size_t begin, size_t end) override {
    for (; engine_.info_.has_context && begin < end; ++begin)
      state_in(pages, begin) = states.at(begin);
  }

  bool save_checkpoint(PageTable pages, size_t length) override {
    if (!engine_.info_.has_context) {
      if (!recent.contains(length)) return false;
      state_in(pages, 0) = recent.at(length);
      return true;
    }
    state_in(pages, 0) = states.back();
    return length == states.size();
  }

  States states;                                // Empty without a context.
  std::map<size_t, States::value_type> recent;  // By length: those that its last slice may end at.

 private:
  HashEngine& engine_;
};

HashEngine::HashEngine(const Shape& shape)
    : info_{.page = kShape,
            .checkpoint = checkpoint_of(shape),
            .saves_past_checkpoints = shape.window > 0 && !shape.is_recurrent,
            .takes_snapshots = shape.takes_snapshots,
            .has_context = shape.cells > 0,
            .verifies_drafts = shape.cells == 0,
            .device_bytes = shape.is_on_device ? std::optional(SIZE_MAX) : std::nullopt,
            .vocabulary = kNotANumber + 1,
            .max_context = shape.cells,
            .max_sequences = shape.slots,
            .max_step_tokens = 128,
            .efficient_tokens = 32} {}

Tokens HashEngine::reply_to(const Tokens& prompt, size_t length) {
  States states;
  for (const Token token : prompt) push_state(states, token);
  Tokens reply;
  while (reply.size() < length) push_state(states, reply.emplace_back(token_after(states)));
  return reply;
}

Tokens HashEngine::prompt(size_t length, size_t seed) {
  std::mt19937_64 random(seed);
  Tokens tokens(length);
  for (Token& token : tokens) token = static_cast<Token>(random() % kPlainTokens);
  return tokens;
}

size_t HashEngine::free_tokens() const {
  return info_.has_context ? info_.max_context - used_cells_ : Engine::free_tokens();
}

std::unique_ptr<Sequence> HashEngine::resume(Prefix prefix, PageTable pages, PageTable checkpoint) {
  if (sequences_ == info_.max_sequences) throw Error("no slot is free");
  if (prefix.tokens.size() > free_tokens()) throw Error("no cell is free");
  States states = states_in(pages, info_.has_context ? prefix.tokens.size() : 0);
  if (info_.checkpoint.fixed_bytes > 0 && !prefix.tokens.empty() &&
      state_in(checkpoint, 0) != state_in(pages, prefix.tokens.size() - 1))
    throw Error("the checkpoint is another position's");
  return std::make_unique<Slot>(*this, std::move(states));
}

std::unique_ptr<PageStore> HashEngine::make_pages(size_t count) {
  return std::make_unique<DevicePages>(info_.page.bytes, count);
}

void HashEngine::sample(std::span<Draw> draws) {
  for (Draw& draw : draws) draw.run(logits_.at(draw.row));
}

void HashEngine::wait() {
  const std::span slices = submitted_;
  logits_.clear();
  bool throws = slices.size() > 1 && std::exchange(fails_next_batch, false);
  size_t tokens = 0;
  for (const Slice& slice : slices) {
    compute(slice);
    tokens += slice.tokens.size();
    throws |= std::ranges::count(slice.tokens, kThrows) > 0;
  }
  computed_tokens += tokens;
  if (tokens > info_.max_step_tokens) throw Error("the step has too many tokens");
  if (throws) throw Error("the step failed");
}

// Each page of a block has a copy of the states. `states` are all of the sequence's.
void HashEngine::slide(const Slice& slice, std::span<const uint64_t> states) const {
  const size_t first = slice.position - std::min(slice.position, info_.checkpoint.window);
  for (size_t position = first; position < states.size(); ++position) {
    for (PageId page : slice.window_pages.subspan(position / kSlots * kBlockPages, kBlockPages)) {
      uint64_t& state = states_of(page)[position % kSlots];
      if (position >= slice.position) state = states[position];
      if (state != states[position]) throw Error("the window is another sequence's");
    }
  }
}

void HashEngine::compute(const Slice& slice) {
  if (slice.tokens.size() > free_tokens()) throw Error("no cell is free");
  States on_pages = states_in(slice.pages, info_.has_context ? 0 : slice.position);
  Slot& slot = *static_cast<Slot*>(slice.sequence);
  slot.recent.clear();
  States& states = info_.has_context ? slot.states : on_pages;
  const size_t silent = slice.tokens.size() - slice.outputs;
  for (size_t i = 0; i < slice.tokens.size(); ++i) {
    push_state(states, slice.tokens[i]);
    if (info_.has_context) {
      ++used_cells_;
    } else {
      state_in(slice.pages, slice.position + i) = states.back();
      if (i + 1 + slice.draft_tokens >= slice.tokens.size())
        slot.recent[states.size()] = states.back();
    }
    for (const Snapshot& snapshot : slice.snapshots) {
      if (snapshot.length == states.size()) state_in(snapshot.pages, 0) = states.back();
    }
    if (i < silent) continue;
    std::vector<float>& logits = logits_.emplace_back(info_.vocabulary, -100.0F);
    logits[static_cast<size_t>(token_after(states))] = 0;
    if (slice.tokens[i] == kNotANumber)
      std::ranges::fill(logits, std::numeric_limits<float>::quiet_NaN());
  }
  if (info_.checkpoint.block_pages > 0) slide(slice, states);
}

}  // namespace reprise::testing
