#pragma once

#include <cstddef>
#include <memory>
#include <vector>

#include "engine/own_pages.h"

#include "engine/self_test.h"

namespace reprise::testing {

/// One sequence on pages of its own, with no cache or scheduler. It keeps the logits of every
/// token.
class Driver {
 public:
  Driver(Engine& engine, Tokens tokens);

  size_t remaining() const { return tokens_.size() - position_; }
  const std::vector<float>& logits() const { return logits_; }

  /// The next `count` tokens, for a step that the caller runs.
  Slice take(size_t count);
  /// The same as a draft, of which only the first `right` tokens are its own.
  Slice draft(size_t count, size_t right);
  /// Computes the rest, alone and in the largest steps.
  const std::vector<float>& finish() { return run(remaining()); }
  const std::vector<float>& run(size_t count);

  /// Starts after the first pages of `other`, which has computed the same tokens there.
  void share(const Driver& other, size_t pages);

  /// Runs the draft head on `token`, which stands so far `ahead` of its computed ones. Returns the
  /// logits.
  std::vector<float> ask_head(Token token, size_t ahead = 0);
  /// Trims its first page to so many tokens, and returns its bytes.
  std::vector<std::byte> trimmed_page(size_t tokens);

  /// Writes its pages and checkpoint.
  void save();
  /// Has `slice`, its latest, save the same within the step, where it has `length` tokens.
  void save_within(Slice& slice, size_t length);
  /// Gives up its sequence, and gets a new one from what it last saved.
  void leave() { sequence_.reset(); }
  void come_back();

 private:
  Engine& engine_;
  Tokens tokens_;
  Tokens draft_;
  OwnPages own_;
  std::vector<PageId> window_;  // Null before the window, as a lease has it.
  Snapshot snapshot_;
  size_t saved_ = 0;
  std::unique_ptr<Sequence> sequence_;
  size_t position_ = 0;
  std::vector<float> logits_;
};

float largest_difference(std::span<const float> a, std::span<const float> b);

}  // namespace reprise::testing
