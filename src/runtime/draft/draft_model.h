#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "engine/engine.h"
#include "engine/own_pages.h"
#include "runtime/draft/guess.h"

namespace reprise::draft {

/// A small model with the served one's vocabulary, which guesses its tokens.
///
/// It reads only the end of a conversation. So its cost does not grow with the depth, where its
/// attention would be as slow as the large model's, and it needs no cache. Lookups reach further.
class DraftModel {
 public:
  static constexpr size_t kMostReplies = 4;
  /// A reply starts with so many tokens read, and does again once it has `kContext`.
  static constexpr size_t kLeadIn = 256;
  static constexpr size_t kContext = 1024;

  /// What the model has read of one reply.
  class Reader {
   public:
    /// Takes in a reply's `tokens`, which only grow, and drops the guesses that were wrong.
    void follow(TokenSpan tokens);

   private:
    friend class DraftModel;
    Reader(Engine& engine, std::shared_ptr<const OwnPages> pages)
        : engine_(engine), pages_(std::move(pages)) {}

    Slice next_slice();

    Engine& engine_;
    std::shared_ptr<const OwnPages> pages_;
    std::unique_ptr<Sequence> sequence_;
    Tokens tokens_;  // Those that are `known_`, then the guesses.
    size_t known_ = 0;
    size_t computed_ = 0;
    size_t followed_ = 0;  // The length of the reply's own sequence.
  };

  /// `engine` verifies drafts.
  explicit DraftModel(std::unique_ptr<Engine> engine);

  const EngineInfo& info() const { return engine_->info(); }
  size_t page_bytes() const;

  /// Null while `kMostReplies` have one. It must not outlive the model.
  std::unique_ptr<Reader> open();

  /// Computes what `reader` has not read, but for its last few tokens.
  void catch_up(Reader& reader);
  /// Has each reader, which has caught up, guess one more token as the draw of its row says.
  /// Nothing where the logits are not numbers. Throws if the step fails.
  std::vector<std::optional<Guess>> guess(std::span<Reader* const> readers, std::span<Draw> draws);

 private:
  std::unique_ptr<Engine> engine_;
  std::vector<std::shared_ptr<const OwnPages>> pages_;  // A reader holds one.
};

}  // namespace reprise::draft
