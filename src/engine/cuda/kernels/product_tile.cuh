// What all kernels for products share: where a tile's weights and input are, and its results go.
//
// Weights are the 16 rows of an `mma`, and tokens its columns. An output goes through the chunks of
// a segment in order, and its segments are added in order. So all kernels, at any tile, give the
// same bits.
#pragma once

#include "engine/cuda/kernels/chunk.cuh"

// NOLINTBEGIN(bugprone-implicit-widening-of-multiplication-result): offsets within a tile are
// small.
namespace reprise::cuda {

/// A block's product and its tokens, or with experts its choices.
class ProductTile {
 public:
  /// A block has so many `panels`.
  REPRISE_DEVICE ProductTile(const MultiplyParams& params, int panels, int x = block_x(),
                             int y = block_y())
      : params_(params), product_(params.products.data()), first_panel_(y * panels) {
    for (; first_panel_ >= product_->matrix.panels; ++product_)
      first_panel_ -= (product_->matrix.panels + panels - 1) / panels * panels;
    const Routing& routing = params.routing;
    if (routing.tiles != nullptr) {
      tile_ = routing.tiles[x];
    } else if (routing.choices != nullptr) {
      tile_ = {routing.choices[x].expert, x, 1};
    } else {
      const int first = x * params.tile_rows;
      tile_ = {0, first, min(params.tile_rows, params.tokens - first)};
    }
  }

  REPRISE_DEVICE const Matrix& matrix() const { return product_->matrix; }
  REPRISE_DEVICE const Activations& input() const { return params_.input; }
  REPRISE_DEVICE int tokens() const { return tile_.count; }
  REPRISE_DEVICE int segment_chunks() const {
    const int unit = params_.segments * streaming::kStageChunks;
    return (matrix().chunks + unit - 1) / unit * streaming::kStageChunks;
  }

  // Past the last panel or token, these give the last one, so that every read is of real data.

  REPRISE_DEVICE const std::byte* panel(int index) const {
    const int64_t number =
        (tile_.expert * product_->expert_panels) + min(first_panel_ + index, matrix().panels - 1);
    return matrix().data + (number * matrix().panel_bytes);
  }
  REPRISE_DEVICE int output_row(int token) const {
    const int index = tile_.first + min(token, tile_.count - 1);
    return params_.routing.tiles != nullptr ? params_.routing.order[index] : index;
  }
  REPRISE_DEVICE int input_row(int row) const { return row / params_.fan_out; }
  REPRISE_DEVICE float input_scale(int row) const { return params_.input.scales[input_row(row)]; }

  /// How many panels there are from this one on.
  REPRISE_DEVICE int panels_from(int index) const { return matrix().panels - first_panel_ - index; }
  /// From a lane's two rows of a panel on.
  REPRISE_DEVICE Rows output(int index) const {
    return {product_->output.first + own_row(index), product_->output.stride};
  }
  REPRISE_DEVICE Float2 bias(int index) const {
    if (product_->bias == nullptr || panels_from(index) <= 0) return 0;
    return load<Float2>(product_->bias + (tile_.expert * matrix().panels * kPanelRows) +
                        own_row(index));
  }

 private:
  REPRISE_DEVICE int own_row(int index) const {
    return ((first_panel_ + index) * kPanelRows) + (2 * (lane_index() / 4));
  }

  const MultiplyParams& params_;
  const Product* product_;
  int first_panel_;
  ExpertTile tile_;
};

/// A thread's share of copying a tile's input to `swizzled` rows in shared memory: one piece of up
/// to `Count` rows. The rows of tokens that the tile lacks are left as they are.
template <int Count>
class InputCopier {
 public:
  REPRISE_DEVICE InputCopier(const ProductTile& tile, int thread, int threads)
      : input_(tile.input()), tokens_(tile.tokens()), thread_(thread), threads_(threads) {
#pragma unroll
    for (int i = 0; i < Count; ++i)
      sources_[i] = swizzled(tile.input_row(tile.output_row(row(i))), thread & 7);
  }

  REPRISE_DEVICE void fetch(std::byte* to, int chunk, bool reads = true) const {
    const std::byte* from = input_.chunk(chunk);
#pragma unroll
    for (int i = 0; i < Count; ++i) {
      if (row(i) < tokens_)
        copy_async(to + swizzled(row(i), thread_ & 7), from + sources_[i], reads);
    }
  }

 private:
  REPRISE_DEVICE int row(int i) const { return (thread_ >> 3) + (i * (threads_ >> 3)); }

  const Activations& input_;
  int tokens_, thread_, threads_;
  unsigned sources_[Count];
};

/// Where a warp's sums go, and what turns them into results. All that is read at once, since a load
/// after a store would have to wait for it.
template <int Panels, int Octets>
class WarpOutput {
 public:
  REPRISE_DEVICE WarpOutput(const ProductTile& tile, int first_panel, int first_token)
      : output_(tile.output(first_panel)),
        panels_(tile.panels_from(first_panel)),
        tokens_(tile.tokens() - first_token) {
#pragma unroll
    for (int panel = 0; panel < Panels; ++panel) {
      row_scales_[panel] = row_scales(tile.matrix(), tile.panel(first_panel + panel), lane_);
      biases_[panel] = tile.bias(first_panel + panel);
    }
#pragma unroll
    for (int i = 0; i < kLaneTokens; ++i) {
      rows_[i] = tile.output_row(first_token + (i * kWarpLanes) + lane_);
      input_scales_[i] = tile.input_scale(rows_[i]);
    }
  }

  /// Unless the sums are the `first`, the output has those of earlier segments.
  REPRISE_DEVICE void write(const Sums (&sums)[Panels][Octets], bool is_first, bool is_last) const {
    constexpr int kBatch = Octets == 1 ? 2 : 4;
#pragma unroll
    for (int first = 0; first < 2 * Octets; first += kBatch) {
      float* targets[kBatch];
      Float2 earlier[kBatch][Panels] = {};
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        targets[i] = output_[of_token(rows_, first + i)];
#pragma unroll
        for (int panel = 0; panel < Panels; ++panel) {
          if (!is_first && is_real(first + i, panel))
            earlier[i][panel] = load<Float2>(targets[i] + (panel * kPanelRows));
        }
      }
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        const int own = first + i;
        const float input_scale = of_token(input_scales_, own);
#pragma unroll
        for (int panel = 0; panel < Panels; ++panel) {
          const Sums& both = sums[panel][own / 2];
          Float2 pair = earlier[i][panel] + Float2{both[own % 2], both[(own % 2) + 2]};
          if (is_last) pair = fma(pair, row_scales_[panel] * input_scale, biases_[panel]);
          if (is_real(own, panel)) store(targets[i] + (panel * kPanelRows), pair);
        }
      }
    }
  }

 private:
  // Each lane has read what belongs to so many of the warp's tokens.
  static constexpr int kLaneTokens = (Octets + 3) / 4;

  // A lane has the sums of two tokens in each octet.
  REPRISE_DEVICE int token_of(int own) const {
    return (own / 2 * 8) + (2 * (lane_ % 4)) + (own % 2);
  }
  template <class Value>
  REPRISE_DEVICE Value of_token(const Value (&values)[kLaneTokens], int own) const {
    return shuffle(values[own / 8], token_of(own) % kWarpLanes);
  }
  REPRISE_DEVICE bool is_real(int own, int panel) const {
    return token_of(own) < tokens_ && panel < panels_;
  }

  int lane_ = static_cast<int>(unhoisted_thread() % kWarpLanes);
  Rows output_;
  int panels_, tokens_;
  Float2 row_scales_[Panels], biases_[Panels];
  int rows_[kLaneTokens];
  float input_scales_[kLaneTokens];
};

}  // namespace reprise::cuda
// NOLINTEND(bugprone-implicit-widening-of-multiplication-result)
