#include "engine/quants/level_tables.h"

#include <cstring>
#include <iterator>
#include <set>
#include <vector>

namespace reprise::quants {
namespace {

// Returns the values of the first quad, in a group whose scale is one and whose first level or code
// is `first`. All else in the group is zero.
std::array<int8_t, 4> probe_quad(ggml_type type, unsigned first) {
  const Coding coding = coding_of(type);
  std::vector<uint8_t> group(ggml_type_size(type));
  if (coding.scale == ScaleFormat::kExponent) {
    group[0] = kMxfp4Bias;
  } else {
    const ggml_fp16_t one = ggml_fp32_to_fp16(coding.scale == ScaleFormat::kF16Halved ? 2 : 1);
    std::memcpy(group.data(), &one, sizeof one);
  }
  group[coding.header_bytes()] = static_cast<uint8_t>(first);
  if (first > UINT8_MAX) group[kIq3AfterCodes] = 1;
  std::vector<float> weights(coding.group_columns());
  ggml_get_type_traits(type)->to_float(group.data(), weights.data(), std::ssize(weights));
  std::array<int8_t, 4> quad{};
  for (size_t i = 0; i < quad.size(); ++i) quad[i] = static_cast<int8_t>(weights[i]);
  return quad;
}

LevelTables probe_values(ggml_type type) {
  LevelTables tables;
  for (unsigned level = 0; level < tables.values.size(); ++level)
    tables.values[level] = probe_quad(type, level)[0];
  return tables;
}

LevelTables probe_codebook(ggml_type type) {
  std::vector<std::array<int8_t, 4>> quads;
  std::set<int8_t> magnitudes;
  for (unsigned code = 0; code < 1U << coding_of(type).code_bits; ++code) {
    quads.push_back(probe_quad(type, code));
    magnitudes.insert(quads.back().begin(), quads.back().end());
  }
  LevelTables tables;
  for (size_t code = 0; code < quads.size(); ++code) {
    for (size_t i = 0; i < 4; ++i) {
      const int8_t magnitude = quads[code][i];
      const auto level =
          static_cast<Quad>(std::distance(magnitudes.begin(), magnitudes.find(magnitude)));
      tables.values.at(level) = magnitude;
      tables.values.at(level + 8) = static_cast<int8_t>(-magnitude);
      tables.codebook[code % 256] |= level << ((8 * i) + (code / 256 * 4));
      tables.codebook_bytes[i % 2][code] |= static_cast<uint8_t>(level << (i / 2 * 4));
    }
  }
  return tables;
}

}  // namespace

const LevelTables& level_tables_of(ggml_type type) {
  static const LevelTables iq4 = probe_values(GGML_TYPE_IQ4_NL);
  static const LevelTables mxfp4 = probe_values(GGML_TYPE_MXFP4);
  static const LevelTables iq3_s = probe_codebook(GGML_TYPE_IQ3_S);
  static const LevelTables iq3_xxs = probe_codebook(GGML_TYPE_IQ3_XXS);
  // clang-format off
  switch (type) {
    case GGML_TYPE_MXFP4: return mxfp4;
    case GGML_TYPE_IQ3_S: return iq3_s;
    case GGML_TYPE_IQ3_XXS: return iq3_xxs;
    default: return iq4;
  }
  // clang-format on
}

}  // namespace reprise::quants
