// An image within a prompt's tokens.
#pragma once

#include <atomic>
#include <cstddef>
#include <exception>
#include <functional>
#include <memory>
#include <vector>

#include "base/tokens.h"

namespace reprise {

/// In a prompt, an image's positions hold negative numbers that come from its digest. So a prefix
/// names its images, in the tree and in every tier.
constexpr bool is_image_token(Token token) {
  return token < 0;
}

/// How a model takes an image of some size: tiles of embeddings, among tokens that mark them.
struct ImageLayout {
  struct Tile {
    size_t first = 0;
    size_t tokens = 0;
  };

  /// What the engine is given. Within a tile, that is 0.
  Tokens tokens;
  std::vector<Tile> tiles;
  /// If false, each token of a tile also attends to the tile's later ones.
  bool is_causal = true;
  /// Each token's rotary position, counted from the first's. Empty if they lie in a row.
  std::vector<Coordinates> coordinates;
  /// How far the rotary position of the text moves on.
  size_t positions = 0;
};

/// The result of encoding an image. Another thread fills it in, and sets `is_done` last.
struct ImageEmbeddings {
  /// A row for each token of each tile.
  std::vector<float> rows;
  std::exception_ptr failure;
  std::atomic<bool> is_done = false;
};

struct PromptImage {
  size_t position = 0;
  std::shared_ptr<const ImageLayout> layout;
  /// Starts encoding, and returns at once. The work is dropped once nobody holds the result.
  std::function<std::shared_ptr<const ImageEmbeddings>()> encode;
  /// Throws RequestError if the image's file is damaged.
  std::function<void()> check;

  size_t end() const { return position + layout->tokens.size(); }
};

}  // namespace reprise
