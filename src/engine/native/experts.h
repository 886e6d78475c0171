#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "engine/arch/spec.h"
#include "engine/native/matrix.h"
#include "engine/native/rows.h"

namespace reprise::native {

/// Groups a step's tokens by expert, so that each expert's weights are read once.
///
/// Every choice of an expert by a token gets a row. Rows are in order of expert, each expert's
/// starting a tile, and are computed in waves that fit the processor's cache.
class Experts {
 public:
  /// As `layers::ExpertWeights`. Where the gate and `up` are one matrix, both are that. A vector
  /// that the model lacks is empty.
  struct Layer {
    Matrix gate, up, down;
    bool is_fused;
    std::span<const float> choice_bias, scales, gate_bias, up_bias, down_bias;
  };

  Experts(const arch::ExpertSpec& spec, arch::Glu glu, size_t hidden_size, size_t most_tokens,
          const Kernels& kernels, ThreadPool& pool);

  /// Chooses a token's experts, spends its `scores`, and rounds its `input` for all of them. Tokens
  /// may be routed in parallel.
  void route(const Layer& layer, size_t token, float* scores, const float* input);

  /// Adds to each routed token's `output` the weighted results of its experts.
  void run(const Layer& layer, size_t tokens, Strided input, Strided output);

 private:
  struct Choice {
    size_t expert;
    float weight;
    size_t row;
  };

  // The rows of one expert within a wave.
  struct Group {
    size_t expert;
    size_t first;
    size_t count;
  };

  std::span<Choice> choices_of(size_t token);
  void assign_rows(size_t tokens);
  std::vector<Group> groups_of_wave(size_t first_row) const;
  template <class Body>
  void for_each_row(std::span<const Group> groups, const Body& body);
  void run_wave(const Layer& layer, size_t first_row, Strided input);

  arch::ExpertSpec spec_;
  arch::Glu glu_;
  size_t hidden_size_;
  const Kernels& kernels_;
  ThreadPool& pool_;
  std::vector<Choice> choices_;  // Token by token, each token's in order of expert.
  QuantizedRows inputs_;         // For each token.
  // For each expert.
  std::vector<size_t> first_rows_, counts_;
  std::vector<size_t> row_tokens_;
  // For each row of a wave. `outer_` has its input and then its result.
  Rows outer_, gates_, ups_;
  QuantizedRows quantized_;
};

}  // namespace reprise::native
