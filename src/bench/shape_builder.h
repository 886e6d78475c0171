#pragma once

#include <ggml.h>

#include <cstddef>
#include <filesystem>
#include <string>
#include <string_view>

namespace reprise::bench {

struct Shape {
  std::string_view name;
  std::string_view architecture;
  size_t layers;
  size_t hidden_size;
  /// Of the feed-forward that every token passes.
  size_t intermediate_size;
  size_t heads;
  size_t kv_heads;
  size_t head_size;
  size_t vocabulary;
  /// The value heads of a Gated DeltaNet or of Mamba2.
  size_t delta_heads = 0;
  size_t experts = 0;
  size_t active_experts = 0;
  size_t expert_size = 0;
};

/// Writes the tensors of the shape's architecture, and shows its progress under `label`.
void write_random_model(const Shape& shape, ggml_type type, const std::filesystem::path& path,
                        const std::string& label);

}  // namespace reprise::bench
