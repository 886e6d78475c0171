#include "engine/cuda/experts.h"

#include <algorithm>

namespace reprise::cuda {
namespace {

Rows take_rows(Arena& arena, size_t rows, size_t columns) {
  return {arena.take<float>(rows * columns), static_cast<int64_t>(columns)};
}

}  // namespace

row::Function function_of(arch::Glu glu) {
  constexpr std::array kFunctions = {row::Function::kSiluGlu, row::Function::kGeluGlu,
                                     row::Function::kClampedGlu, row::Function::kSquaredRelu};
  return kFunctions.at(static_cast<size_t>(glu));
}

Experts::Experts(Arena& arena, Recorder& recorder, Products& products, const Weights& weights,
                 const arch::ModelSpec& spec, size_t most_tokens)
    : recorder_(recorder),
      products_(products),
      weights_(weights),
      spec_(spec.experts),
      glu_(spec.glu),
      hidden_size_(spec.expert_input_size()),
      choices_(arena.take<Choice>(most_tokens * spec_.active)),
      tiles_(arena.take<ExpertTile>(most_tokens * spec_.active)),
      order_(arena.take<int>(most_tokens * spec_.active)),
      gates_(take_rows(arena, most_tokens * spec_.active, spec_.intermediate_size)),
      ups_(take_rows(arena, most_tokens * spec_.active, spec_.intermediate_size)),
      results_(take_rows(arena, most_tokens * spec_.active, hidden_size_)) {}

// A few tokens read their experts straight from main memory. Where nearly all are chosen, one copy
// of the whole matrix is quicker, and crosses the bus once however many tiles an expert has.
Product Experts::product(layers::MatrixId id, size_t stage, size_t choices) {
  Matrix matrix = weights_[id];
  if (weights_.is_on_host(id) && choices >= 2 * spec_.count) {
    recorder_.copy({weights_.stage(stage), matrix.data, matrix.bytes()});
    matrix.data = weights_.stage(stage);
  }
  matrix.panels /= static_cast<int>(spec_.count);
  return {.matrix = matrix, .expert_panels = matrix.panels};
}

void Experts::run(const layers::ExpertWeights& layer, const Activations& input, Rows scores,
                  Rows output) {
  const size_t tokens = recorder_.rows();
  if (tokens == 0) return;
  const size_t choices = tokens * spec_.active;
  const auto active = static_cast<int>(spec_.active);
  const auto count = static_cast<int>(spec_.count);
  recorder_.for_each_row(
      row::Route{scores, choices_, weights_[layer.choice_bias], weights_[layer.scales], count,
                 active, spec_.gating == arch::Gating::kSigmoid ? 1 : 0, spec_.normalizes ? 1 : 0,
                 static_cast<int>(spec_.groups), static_cast<int>(spec_.active_groups)});
  MultiplyParams first{.input = input, .routing = {choices_}, .fan_out = active};
  // One token's experts all differ, so its choices need no grouping.
  first.tile_rows = tokens > 1 ? products_.expert_tile_rows(choices, spec_.count) : 1;
  first.tiles = static_cast<int>(std::min(choices, (choices / first.tile_rows) + spec_.count));
  if (tokens > 1) {
    first.routing = {choices_, tiles_, order_};
    recorder_.launch(
        {"group_choices",
         {},
         std::clamp<size_t>(std::bit_ceil(choices), 64, 1024),
         (spec_.count + 2) * sizeof(int)},
        GroupParams{first.routing, static_cast<int>(choices), count, first.tile_rows, first.tiles});
  }

  auto& [gate, up, third, fourth] = first.products;
  gate = product(layer.gate, 0, choices);
  if (layer.up) {
    up = product(*layer.up, 1, choices);
  } else if (has_up(glu_)) {
    gate.matrix.panels /= 2;
    up = gate;
    up.matrix.data += gate.matrix.bytes();
  }
  gate.output = gates_;
  gate.bias = weights_[layer.gate_bias];
  up.output = ups_;
  up.bias = weights_[layer.up_bias];
  products_.multiply_experts(first, spec_.active);

  recorder_.set_rows(choices);
  recorder_.for_each_row(
      row::Map{gates_, ups_, function_of(glu_), static_cast<int>(spec_.intermediate_size)});
  MultiplyParams second{.input = products_.prepare(gates_, spec_.intermediate_size),
                        .routing = first.routing,
                        .tile_rows = first.tile_rows,
                        .tiles = first.tiles};
  recorder_.for_each_row(row::Spend{gates_, gates_.stride});
  Product& down = second.products[0] = product(layer.down, 0, choices);
  down.output = results_;
  down.bias = weights_[layer.down_bias];
  products_.multiply_experts(second, spec_.active);

  recorder_.set_rows(tokens);
  recorder_.for_each_row(row::SumExperts{{results_.first, results_.stride * active},
                                         output,
                                         choices_,
                                         static_cast<int>(hidden_size_),
                                         active});
}

}  // namespace reprise::cuda
