#include "engine/cuda/packing.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <span>
#include <vector>

#include "base/tokens.h"
#include "engine/quants/blocks.h"
#include "engine/quants/held.h"
#include "engine/quants/level_tables.h"

namespace reprise::cuda {
namespace {

using quants::BlockLevels;
using quants::Coding;
using quants::item_at;
using quants::kEachByte;
using quants::Quad;

Format format_of(ggml_type type) {
  const Coding coding = quants::coding_of(type);
  if (coding.bits == 0) return {16};
  const bool is_exponent = coding.scale == quants::ScaleFormat::kExponent;
  const Scales plain = is_exponent ? Scales::kExponent : Scales::kF16;
  return {static_cast<int>(coding.bits), coding.group_blocks > 1 ? Scales::kFactor : plain,
          coding.has_minimum, coding.value_bits > 0, coding.block_parts == 2};
}

// Writes rows into a panel that starts as zeros.
class PanelWriter {
 public:
  PanelWriter(ggml_type type, size_t columns)
      : type_(type),
        coding_(quants::coding_of(type)),
        format_(format_of(type)),
        columns_(static_cast<int>(columns)),
        chunks_(static_cast<int>(ceil_div(columns, kChunkColumns))),
        halves_(columns) {}

  void begin_row(std::byte* panel, int row) {
    panel_ = panel;
    row_ = row;
  }

  void write_floats(std::span<float> values) {
    const float factor = normalize(values);
    for (float& value : values) value *= factor;
    ggml_fp32_to_fp16_row(values.data(), halves_.data(), columns_);
    for (int column = 0; column < columns_; column += 2) {
      const int word = (column % 64 / 8 * 2) + (row_ % 2);
      std::memcpy(chunk(column / 64) + format_.word_offset(word, first_lane() + (column % 8 / 2)),
                  &halves_[column], 4);
    }
  }

  void write_quantized(const std::byte* row) {
    const size_t group_bytes = ggml_type_size(type_);
    const auto groups = static_cast<int>(columns_ / coding_.group_columns());
    scales_.clear();
    for (int group = 0; group < groups; ++group) read_scales(row + (group * group_bytes));
    const float factor = normalize(scales_);
    const int numbers = format_.has_minimum ? 2 : 1;
    for (int group = 0, block = 0; group < groups; ++group) {
      for (int which = 0; which < numbers; ++which)
        write_scale(block, which, ggml_fp32_to_fp16(scales_[(group * numbers) + which] * factor));
      for (size_t within = 0; within < coding_.group_blocks; ++within, ++block) {
        const BlockLevels levels = read_levels(row + (group * group_bytes), within);
        write_levels(block, levels);
        if (format_.scales == Scales::kFactor) write_factors(block, levels);
      }
    }
  }

 private:
  int first_lane() const { return row_ / 2 * 4; }
  std::byte* chunk(int index) const { return panel_ + (ptrdiff_t{index} * format_.chunk_bytes()); }

  // Writes the row's scale, and returns the factor that brings the largest of `values` from 4 to
  // below 8. The largest factor and level then still give an F16, and small weights keep their
  // bits.
  float normalize(std::span<const float> values) const {
    float peak = 0x1p-100F;
    for (const float value : values) peak = std::max(peak, std::abs(value));
    const float scale = std::ldexp(1.0F, std::min(std::ilogb(peak), 120) - 2);
    std::memcpy(panel_ + format_.row_scales_offset(chunks_) + (sizeof scale * row_), &scale,
                sizeof scale);
    return 1 / scale;
  }

  void read_scales(const std::byte* group) {
    const auto half_at = [&](size_t at) {
      return ggml_fp16_to_fp32(item_at<ggml_fp16_t>(group + at));
    };
    if (coding_.scale == quants::ScaleFormat::kExponent) {
      scales_.push_back(std::ldexp(1.0F, item_at<uint8_t>(group) - quants::kMxfp4Bias));
    } else {
      const bool is_halved = coding_.scale == quants::ScaleFormat::kF16Halved;
      scales_.push_back(half_at(quants::scale_offset(type_)) * (is_halved ? 0.5F : 1));
    }
    if (coding_.has_minimum) scales_.push_back(coding_.group_blocks > 1 ? -half_at(2) : half_at(2));
  }

  // Of the group that starts with `block`. `which` is 0 for its scale, and 1 for its minimum.
  void write_scale(int block, int which, ggml_fp16_t value) const {
    std::byte* own = chunk(block / 2) + format_.scales_offset(first_lane());
    if (format_.scales == Scales::kExponent) {
      own[(block % 2 * 2) + (row_ % 2)] = static_cast<std::byte>(value >> 8U);
      return;
    }
    int word = (2 * which) + (block % 2);
    if (format_.scales == Scales::kFactor) {
      own = panel_ + format_.header_of(block / 2, chunks_) + format_.header_offset(first_lane());
      word = which;
    }
    std::memcpy(own + ((4 * word) + (row_ % 2 * 2)), &value, sizeof value);
  }

  void write_factors(int block, const BlockLevels& levels) const {
    const int count = format_.has_minimum || format_.has_half_blocks ? 2 : 1;
    // The second is the minimum's, or that of the second half. Either is one word further.
    for (int i = 0; i < count; ++i) {
      chunk(block /
            2)[format_.scales_offset(first_lane()) + (4 * i) + (block % 2 * 2) + (row_ % 2)] =
          static_cast<std::byte>(levels.factors.at(i) ^ 0x80U);
    }
  }

  BlockLevels read_levels(const std::byte* group, size_t block) const {
    BlockLevels levels;
    if (type_ == GGML_TYPE_Q8_0) {
      std::memcpy(levels.quads.data(), group + coding_.header_bytes(), sizeof levels.quads);
      for (Quad& quad : levels.quads) quad ^= 0x80U * kEachByte;
      return levels;
    }
    levels = quants::read_block(type_, coding_, group, block);
    if (coding_.code_bits == 0) return levels;
    const auto& codebook = quants::level_tables_of(type_).codebook;
    for (size_t quad = 0; quad < quants::kBlockQuads; ++quad) {
      const Quad entry = codebook[(levels.codes[quad / 4] >> (quad % 4 * 8)) & 0xFFU];
      levels.quads[quad] |= (entry >> (((levels.ninths >> quad) & 1U) * 4)) & (7 * kEachByte);
    }
    return levels;
  }

  void write_levels(int block, const BlockLevels& levels) const {
    const int low = format_.low_bits();
    const auto pairs = std::bit_cast<std::array<uint16_t, 16>>(levels.quads);
    const auto write_field = [&](int first_word, int bits, int shift) {
      const Quad mask = ((1U << bits) - 1) * kEachByte;
      for (int second = 0; second < 2; ++second) {
        const int bit = ((block % 2 * 4) + (row_ % 2 * 2) + second) * bits;
        const int word = first_word + (bit / 8);
        std::byte* at = chunk(block / 2) + format_.word_offset(word, first_lane());
        for (int lane = 0; lane < 4; ++lane, at += ptrdiff_t{4} * format_.piece_words(word)) {
          const int pair = (8 * second) + lane;
          const Quad field = ((pairs[pair] | (Quad{pairs[pair + 4]} << 16U)) >> shift) & mask;
          const Quad joined = item_at<Quad>(at) | (field << (bit % 8));
          std::memcpy(at, &joined, sizeof joined);
        }
      }
    };
    write_field(0, low, 0);
    if (format_.bits > low) write_field(low, format_.bits - low, low);
  }

  ggml_type type_;
  Coding coding_;
  Format format_;
  int columns_;
  int chunks_;
  std::vector<float> scales_;
  std::vector<ggml_fp16_t> halves_;
  std::byte* panel_ = nullptr;
  int row_ = 0;
};

}  // namespace

Matrix plan_matrix(const TensorView& source) {
  const ggml_type type = quants::held_type(source.type);
  const Format format = format_of(type);
  Matrix matrix{.format = index_of(format),
                .chunks = static_cast<int>(ceil_div(source.columns, kChunkColumns)),
                .panels = static_cast<int>(ceil_div(source.rows, kPanelRows))};
  matrix.panel_bytes = kFormats.at(matrix.format).panel_bytes(matrix.chunks);
  for (size_t level = 0; format.has_table && level < matrix.table.size(); ++level)
    matrix.table[level] = static_cast<uint8_t>(quants::level_tables_of(type).values[level] + 128);
  return matrix;
}

void pack_panels(const TensorView& source, size_t first, size_t count, std::byte* out) {
  const ggml_type type = quants::held_type(source.type);
  const size_t panel_bytes = plan_matrix(source).panel_bytes;
  const size_t rows = std::min(count * kPanelRows, source.rows - (first * kPanelRows));
  std::vector<std::byte> stored;
  quants::read_held_rows(source, first * kPanelRows, rows, stored);
  std::memset(out, 0, count * panel_bytes);

  PanelWriter writer(type, source.columns);
  std::vector<float> decoded(source.columns);
  for (size_t row = 0; row < rows; ++row) {
    const std::byte* bytes = &stored[row * (stored.size() / rows)];
    writer.begin_row(out + (row / kPanelRows * panel_bytes), static_cast<int>(row % kPanelRows));
    if (ggml_is_quantized(type)) {
      writer.write_quantized(bytes);
    } else {
      source.decode_row(bytes, decoded.data());
      writer.write_floats(decoded);
    }
  }
}

}  // namespace reprise::cuda
