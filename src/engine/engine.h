// The one interface between the scheduler and a model's arithmetic.
#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>

#include "base/tokens.h"

namespace reprise {

struct EngineInfo {
  /// The engine and how it computes, such as "native (AVX2, 8 threads)".
  std::string description;
  PageShape page;
  /// The size of the state that cannot be cut by token, as in recurrent and sliding-window layers.
  /// 0 for a dense model, which resumes at any position from its pages alone.
  size_t checkpoint_bytes = 0;
  size_t weight_bytes = 0;
  size_t vocabulary = 0;
  size_t max_context = 0;
  /// How many sequences may exist at once.
  size_t max_sequences = 0;
  /// How many tokens one step may hold, over all its slices. At least `max_sequences`.
  size_t max_step_tokens = 0;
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

  /// Hands pages back: afterwards they hold the computed positions from `begin` to `end`.
  virtual void save_pages(PageTable /*pages*/, size_t /*begin*/, size_t /*end*/) {}

  /// Writes the `checkpoint_bytes` that, with its pages, resume the sequence where it now stands.
  virtual void save_checkpoint(std::span<std::byte> /*checkpoint*/) {}
};

/// One sequence's part of a step.
struct Slice {
  Sequence* sequence = nullptr;
  /// With room for `position + tokens.size()` tokens. Only positions from `position` on are
  /// written, and no other slice may write to their pages.
  PageTable pages;
  /// How many tokens the sequence has computed so far.
  size_t position = 0;
  TokenSpan tokens;
  /// Receives `vocabulary` logits for each of the last tokens, as many as it has room for.
  std::span<float> logits;
};

/// Resumes sequences from pages and steps them in batches. One thread at a time may use it.
class Engine {
 public:
  Engine() = default;
  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;
  virtual ~Engine() = default;

  virtual const EngineInfo& info() const = 0;

  /// A sequence whose first `length` tokens are in `pages`. If the model has checkpoints and
  /// `length` is not 0, `checkpoint` is one that was saved at `length`.
  virtual std::unique_ptr<Sequence> resume(PageTable pages, size_t length,
                                           std::span<const std::byte> checkpoint) = 0;

  /// Computes the slices' tokens, which are within the vocabulary and the context.
  virtual void step(std::span<const Slice> slices) = 0;
};

}  // namespace reprise
