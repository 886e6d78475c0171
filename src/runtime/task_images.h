#pragma once

#include <cstddef>
#include <map>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "base/prompt_image.h"
#include "engine/engine.h"

namespace reprise {

/// The images of one task's prompt. It has only those encoded that the task has yet to compute.
class TaskImages {
 public:
  explicit TaskImages(std::vector<PromptImage> images);

  bool any_after(size_t position) const { return first_after(position) < images_.size(); }

  /// Has the next images encoded for a task that stands at `computed`, and lets go of the earlier
  /// ones. Throws what an encoding has thrown.
  void prepare(size_t computed);
  /// As of the last `prepare`, where the first image starts that is not ready, or SIZE_MAX.
  size_t ready_until() const { return ready_until_; }
  /// Lets go of all embeddings.
  void release() { ahead_.clear(); }

  /// The start and end of the tile that is not causal and has tokens on both sides of `position`.
  /// No slice may end there. One may start there, since the earlier tokens have seen the whole
  /// tile.
  std::optional<std::pair<size_t, size_t>> tile_across(size_t position) const;

  /// Gives a slice the tokens, embeddings and coordinates that its images mean. They last until the
  /// next call.
  void fill(Slice& slice);

 private:
  /// The index of the first image that ends after `position`.
  size_t first_after(size_t position) const;
  void embed(size_t index, const Slice& slice);
  Coordinates coordinates_at(size_t position) const;

  std::vector<PromptImage> images_;
  // For each image and for the text after the last: how far rotary positions lag behind by then.
  std::vector<size_t> lags_;
  std::map<size_t, std::shared_ptr<const ImageEmbeddings>> ahead_;  // By the image's index.
  size_t ready_until_ = SIZE_MAX;

  // Of the current slice.
  Tokens tokens_, preceding_;
  std::vector<EmbeddedTokens> embedded_;
  std::vector<Coordinates> coordinates_;
};

}  // namespace reprise
