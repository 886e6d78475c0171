#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "engine/engine.h"

namespace reprise::testing {

/// Stands in for an engine in tests of scheduling, which take many thousands of steps. The state of
/// a position is a hash of the tokens up to it, and the next token follows from all earlier states,
/// so any wrong page changes the reply. It throws if its slots or cells are overrun, or if a
/// window is wrong. Its pages cannot be addressed, and it computes only when it is waited for.
class HashEngine final : public Engine {
 public:
  /// Replies and sound prompts have tokens below this.
  static constexpr Token kPlainTokens = 64;
  /// A step that has this token throws, after it has computed all its slices.
  static constexpr Token kThrows = kPlainTokens;
  /// The logits after this token are not numbers.
  static constexpr Token kNotANumber = kPlainTokens + 1;

  struct Shape {
    size_t slots = 64;
    /// With 0 it computes on the cache's pages, and otherwise in a context of so many tokens.
    size_t cells = 0;
    /// It needs checkpoints.
    bool is_recurrent = false;
    /// Without a context: it takes snapshots, and if not zero it has a window in blocks.
    bool takes_snapshots = false;
    size_t window = 0;
    /// It says that its pages are on a device.
    bool is_on_device = false;
  };

  explicit HashEngine(const Shape& shape);

  /// The greedy reply.
  static Tokens reply_to(const Tokens& prompt, size_t length);
  /// A sound prompt, the same for the same seed.
  static Tokens prompt(size_t length, size_t seed);

  const EngineInfo& info() const override { return info_; }
  size_t free_tokens() const override;
  std::unique_ptr<Sequence> resume(Prefix prefix, PageTable pages, PageTable checkpoint) override;
  std::unique_ptr<PageStore> make_pages(size_t count) override;
  void submit(std::span<const Slice> slices) override { submitted_ = slices; }
  void wait() override;
  void sample(std::span<Draw> draws) override;

  /// The next step that has several slices throws, as one that ran out of memory would.
  bool fails_next_batch = false;
  size_t computed_tokens = 0;

 private:
  class Slot;

  void slide(const Slice& slice, std::span<const uint64_t> states) const;
  void compute(const Slice& slice);

  EngineInfo info_;
  std::span<const Slice> submitted_;
  std::vector<std::vector<float>> logits_;
  size_t sequences_ = 0;
  size_t used_cells_ = 0;
};

}  // namespace reprise::testing
