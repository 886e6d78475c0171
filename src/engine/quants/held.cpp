#include "engine/quants/held.h"

#include <fmt/ranges.h>
#include <spdlog/spdlog.h>

#include "engine/quants/coding.h"

namespace reprise::quants {

ggml_type held_type(ggml_type type) {
  return !ggml_is_quantized(type) || coding_of(type).bits > 0 ? type : GGML_TYPE_Q8_0;
}

void read_held_rows(const TensorView& source, size_t first, size_t count,
                    std::vector<std::byte>& out) {
  const ggml_type type = held_type(source.type);
  const auto numbers = static_cast<int64_t>(count * source.columns);
  out.resize(count * source.row_bytes());
  source.read_rows(first, count, out.data());
  if (type == source.type) return;
  std::vector<float> decoded(numbers);
  for (size_t row = 0; row < count; ++row)
    source.decode_row(&out[row * source.row_bytes()], &decoded[row * source.columns]);
  out.resize(ggml_row_size(type, numbers));
  ggml_get_type_traits(type)->from_float_ref(decoded.data(), out.data(), numbers);
}

void log_converted(const std::set<ggml_type>& types) {
  std::vector<const char*> names;
  for (const ggml_type type : types) {
    if (held_type(type) != type) names.push_back(ggml_type_name(type));
  }
  if (!names.empty())
    spdlog::info("holding {} tensors as q8_0, with its size and speed", fmt::join(names, ", "));
}

}  // namespace reprise::quants
