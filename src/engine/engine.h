// The one interface between the scheduler and a model's arithmetic.
#pragma once

#include <cstddef>
#include <limits>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "base/page_store.h"
#include "base/tokens.h"
#include "engine/draw.h"

namespace reprise {

struct BlendPass;

struct EngineInfo {
  /// The engine and how it computes, such as "native (AVX2, 8 threads)".
  std::string description;
  /// Differs wherever the same weights and tokens could give other bytes in a page.
  std::string kv_fingerprint;
  PageShape page;
  CheckpointShape checkpoint;
  /// A checkpoint can be saved within the last slice, and not only at its end. A sliding window
  /// allows that, and recurrent state does not.
  bool saves_past_checkpoints = false;
  /// The engine supports `Slice::snapshots`.
  bool takes_snapshots = false;
  /// The engine computes in a context of its own and copies pages in and out, so a sequence needs
  /// room there and can run without pages. Otherwise it computes straight on the cache's pages.
  bool has_context = false;
  /// The engine supports non-prefix reuse: `Engine::move` and `Slice::blend`.
  bool blends = false;
  /// The engine supports `Slice::draft_tokens`, and those change no logits.
  bool verifies_drafts = false;
  /// The engine supports `Engine::draft`.
  bool has_draft_head = false;
  /// The engine supports `Slice::coordinates`, and `EmbeddedTokens` that are not causal.
  bool takes_any_image = false;
  /// The weights that steps keep in memory. A mapped table is read by the row, and does not count.
  size_t weight_bytes = 0;
  /// The size of the file that the weights are mapped from, or 0 if they are in private memory.
  size_t mapped_bytes = 0;
  /// The engine's own context, or the recurrent state of all its sequences.
  size_t context_bytes = 0;
  /// What the weights and the context take of main memory.
  size_t host_bytes = 0;
  /// If set, the pages are in a device's memory, of which so many bytes are free for them.
  std::optional<size_t> device_bytes;
  size_t vocabulary = 0;
  /// If not zero, the model embeds texts. An output's row then has so many floats of its last
  /// hidden state in place of logits, and cannot be sampled.
  size_t embedding_size = 0;
  size_t max_context = 0;
  /// How many sequences may exist at once.
  size_t max_sequences = 0;
  /// How many tokens one step may hold, over all its slices. At least `max_sequences`.
  size_t max_step_tokens = 0;
  /// The fewest prompt tokens that make good use of a step.
  size_t efficient_tokens = 0;

  /// Without a context: the pages that a sequence needs to reach `length` tokens, and the longest
  /// that so many `pages` allow.
  size_t pages_to_reach(size_t length) const {
    return page.pages_for(length) + checkpoint.window_pages(length, max_step_tokens);
  }
  size_t longest_in(size_t pages) const {
    size_t full = pages;
    while (full > 0 && pages_to_reach(full * page.tokens) > pages) --full;
    return full * page.tokens;
  }
};

/// What an engine holds of a running sequence. It must not outlive its engine.
///
/// The defaults suit an engine that computes straight on the cache's pages, and so holds nothing.
class Sequence {
 public:
  Sequence() = default;
  Sequence(const Sequence&) = delete;
  Sequence& operator=(const Sequence&) = delete;
  virtual ~Sequence() = default;

  /// Hands pages back: afterwards they hold the computed positions up to `end`. They hold those up
  /// to `begin` already.
  virtual void save_pages(PageTable /*pages*/, size_t /*begin*/, size_t /*end*/) {}

  /// Writes the checkpoint that, with its pages, resumes the sequence at `length`. It is spread
  /// over `pages`, which have room for `CheckpointShape::bytes_at(length)` less any shared blocks.
  /// False if that state is gone, which it never is where the sequence now stands.
  virtual bool save_checkpoint(PageTable /*pages*/, size_t /*length*/) { return true; }
};

/// Asks a step for what `Sequence::save_checkpoint` would write once the sequence has `length`
/// tokens.
struct Snapshot {
  size_t length = 0;
  PageTable pages;
};

/// Tokens of a slice that bring their own embeddings, as those of an image do.
struct EmbeddedTokens {
  /// In the sequence.
  size_t position = 0;
  size_t count = 0;
  /// A row for each, which enters the first layer in place of the token's own.
  std::span<const float> rows;
  /// If false, each also attends to the later ones, as within an image of Gemma's.
  bool is_causal = true;

  const float* row(size_t index) const { return &rows[index * (rows.size() / count)]; }
};

/// One sequence's part of a step.
struct Slice {
  Sequence* sequence = nullptr;
  /// For an engine without a context: with room for `position + tokens.size()` tokens. Only
  /// positions from `position` on are written, and no other slice may write to their pages.
  PageTable pages;
  /// How many tokens the sequence has computed so far.
  size_t position = 0;
  TokenSpan tokens;
  /// The sequence's tokens before those. Only the last `kPrecedingTokens` are read.
  TokenSpan preceding;
  /// So many of the last tokens get a row of `vocabulary` logits, for `Engine::sample`. Rows are
  /// numbered through all slices of the step.
  size_t outputs = 0;
  /// If not empty, receives a copy of the outputs' logits.
  std::span<float> logits;
  /// So many of the last tokens are speculative. The sequence may go on, or be saved, before them.
  size_t draft_tokens = 0;
  /// Where the model has `CheckpointShape::block_pages`: those of each block from the sequence's
  /// start, like `pages`. Blocks before the first token's window are not read, and may be null.
  PageTable window_pages;
  /// Checkpoints to save within the slice, which then has no draft tokens.
  std::span<const Snapshot> snapshots;
  /// In ascending order.
  std::span<const EmbeddedTokens> embedded;
  /// If not empty, each token's rotary position. Otherwise that is its place in the sequence.
  std::span<const Coordinates> coordinates;
  /// Null except in non-prefix reuse.
  const BlendPass* blend = nullptr;
};

/// Resumes sequences from pages and steps them in batches. One thread at a time may use it.
class Engine {
 public:
  Engine() = default;
  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;
  virtual ~Engine() = default;

  virtual const EngineInfo& info() const = 0;

  /// Memory for `count` pages that it can compute on or copy to. It must outlive them.
  virtual std::unique_ptr<PageStore> make_pages(size_t count) {
    return std::make_unique<HostPages>(info().page.bytes, count);
  }

  /// A sequence that has computed `prefix`, whose state is in `pages`. If the model needs
  /// checkpoints and `prefix` is not empty, `checkpoint` is one that was saved at its end.
  virtual std::unique_ptr<Sequence> resume(Prefix prefix, PageTable pages,
                                           PageTable checkpoint) = 0;

  /// How many more tokens the context holds, for all sequences together.
  virtual size_t free_tokens() const { return std::numeric_limits<size_t>::max(); }
  /// How many tokens of `prefix` a new sequence would share with running ones, and so not take.
  virtual size_t shared_tokens(Prefix /*prefix*/) const { return 0; }

  /// Starts computing the slices' tokens, which are within the vocabulary and the context. Until
  /// `wait` returns, the slices and all that they point to must stay as they are, and nothing else
  /// may be asked of the engine. Either call throws if the step fails.
  virtual void submit(std::span<const Slice> slices) = 0;
  virtual void wait() = 0;
  void step(std::span<const Slice> slices) {
    submit(slices);
    wait();
  }

  /// Gives each draw its result, from its row of the last step's logits. A row serves one draw.
  virtual void sample(std::span<Draw> draws) = 0;

  /// Whether `draft` can go on from the first `position` tokens of `sequence`. It can if the last
  /// of them was an output of the last step, or the token of the last call of `draft`.
  virtual bool can_draft(const Sequence& /*sequence*/, size_t /*position*/) const { return false; }
  /// Runs the model's multi-token prediction head on one token of each slice, and leaves a row of
  /// logits for each. The sequences stay as they are, but for their pages from `position` on.
  virtual void draft(std::span<const Slice> /*slices*/) {}

  /// Copies the state of `count` tokens to another position, as far as that can be done without
  /// computing. To the same position, the copy is exact.
  virtual void move(PagePlace /*from*/, PagePlace /*to*/, size_t /*count*/) {}

  /// Set once no step can succeed any more. Any thread may ask.
  virtual std::optional<std::string> failure() const { return std::nullopt; }

  /// Wipes whatever it has kept of earlier sequences. None may be running.
  virtual void forget() {}
};

}  // namespace reprise
