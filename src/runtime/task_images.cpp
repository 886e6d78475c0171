#include "runtime/task_images.h"

#include <algorithm>

namespace reprise {

TaskImages::TaskImages(std::vector<PromptImage> images) : images_(std::move(images)), lags_{0} {
  for (const PromptImage& image : images_)
    lags_.push_back(lags_.back() + image.layout->tokens.size() - image.layout->positions);
}

size_t TaskImages::first_after(size_t position) const {
  return static_cast<size_t>(std::ranges::upper_bound(images_, position, {}, &PromptImage::end) -
                             images_.begin());
}

void TaskImages::prepare(size_t computed) {
  // The next image is encoded while this one is computed. More would only take memory.
  constexpr size_t kAhead = 2;
  const size_t first = first_after(computed);
  const size_t end = std::min(first + kAhead, images_.size());
  std::erase_if(ahead_, [&](const auto& entry) { return entry.first < first; });
  ready_until_ = end < images_.size() ? images_[end].position : SIZE_MAX;
  for (size_t index = first; index < end; ++index) {
    std::shared_ptr<const ImageEmbeddings>& embeddings = ahead_[index];
    if (!embeddings) embeddings = images_[index].encode();
    if (!embeddings->is_done) {
      ready_until_ = std::min(ready_until_, std::max(images_[index].position, computed));
    } else if (embeddings->failure) {
      std::rethrow_exception(embeddings->failure);
    }
  }
}

std::optional<std::pair<size_t, size_t>> TaskImages::tile_across(size_t position) const {
  if (!any_after(position)) return std::nullopt;
  const PromptImage& image = images_[first_after(position)];
  for (const ImageLayout::Tile& tile : image.layout->tiles) {
    const size_t first = image.position + tile.first;
    if (!image.layout->is_causal && first < position && position < first + tile.tokens)
      return {{first, first + tile.tokens}};
  }
  return std::nullopt;
}

void TaskImages::fill(Slice& slice) {
  const size_t end = slice.position + slice.tokens.size();
  if (images_.empty() || end <= images_.front().position) return;
  tokens_.assign(slice.tokens.begin(), slice.tokens.end());
  embedded_.clear();
  for (size_t index = first_after(slice.position);
       index < images_.size() && images_[index].position < end; ++index)
    embed(index, slice);
  slice.tokens = tokens_;
  preceding_.clear();
  for (size_t back = std::min(slice.preceding.size(), kPrecedingTokens); back > 0; --back) {
    const Token token = slice.preceding.last(back).front();
    const size_t at = slice.position - back;
    const PromptImage* image = is_image_token(token) ? &images_[first_after(at)] : nullptr;
    preceding_.push_back(image != nullptr ? image->layout->tokens[at - image->position] : token);
  }
  slice.preceding = preceding_;
  slice.embedded = embedded_;
  if (images_.front().layout->coordinates.empty()) return;
  coordinates_.clear();
  for (size_t at = slice.position; at < end; ++at) coordinates_.push_back(coordinates_at(at));
  slice.coordinates = coordinates_;
}

void TaskImages::embed(size_t index, const Slice& slice) {
  const PromptImage& image = images_[index];
  const ImageLayout& layout = *image.layout;
  const auto within = [&](size_t at) {
    return std::clamp(image.position + at, slice.position, slice.position + slice.tokens.size());
  };
  for (size_t at = within(0); at < within(layout.tokens.size()); ++at)
    tokens_[at - slice.position] = layout.tokens[at - image.position];

  std::span<const float> rows = ahead_.at(index)->rows;
  size_t all = 0;
  for (const ImageLayout::Tile& tile : layout.tiles) all += tile.tokens;
  const size_t width = rows.size() / all;
  for (const ImageLayout::Tile& tile : layout.tiles) {
    const size_t first = within(tile.first);
    if (const size_t count = within(tile.first + tile.tokens) - first; count > 0) {
      const size_t skipped = first - image.position - tile.first;
      embedded_.push_back(
          {first, count, rows.subspan(skipped * width, count * width), layout.is_causal});
    }
    rows = rows.subspan(tile.tokens * width);
  }
}

Coordinates TaskImages::coordinates_at(size_t position) const {
  const size_t index = first_after(position);
  const bool is_text = index == images_.size() || position < images_[index].position;
  const size_t start = is_text ? position : images_[index].position;
  Coordinates place =
      is_text ? Coordinates{} : images_[index].layout->coordinates[position - start];
  for (size_t& axis : place) axis += start - lags_[index];
  return place;
}

}  // namespace reprise
