#include "engine/native/experts.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <tuple>

namespace reprise::native {
namespace {

constexpr size_t kWaveRows = 256;

void add_bias(float* row, std::span<const float> biases, size_t expert, size_t size) {
  if (!biases.empty()) add(row, &biases[expert * size], size);
}

// A bit for each group that a token's experts may come from. Ties go to the lower index.
uint32_t best_groups(const arch::ExpertSpec& spec, const auto& merit_of) {
  if (spec.groups == 1) return 1;
  const size_t size = spec.count / spec.groups;
  std::array<float, 32> merits{};
  for (size_t group = 0; group < spec.groups; ++group) {
    float best = std::numeric_limits<float>::lowest();
    float second = best;
    for (size_t expert = group * size; expert < (group + 1) * size; ++expert) {
      second = std::max(second, std::min(best, merit_of(expert)));
      best = std::max(best, merit_of(expert));
    }
    merits.at(group) = spec.gating == arch::Gating::kSoftmax ? best : best + second;
  }
  uint32_t chosen = 0;
  for (size_t group = 0; group < spec.groups; ++group) {
    size_t ahead = 0;
    for (size_t other = 0; other < spec.groups; ++other)
      ahead +=
          (other < group ? merits[other] >= merits[group] : merits[other] > merits[group]) ? 1 : 0;
    if (ahead < spec.active_groups) chosen |= 1U << group;
  }
  return chosen;
}

}  // namespace

Experts::Experts(const arch::ExpertSpec& spec, arch::Glu glu, size_t hidden_size,
                 size_t most_tokens, const Kernels& kernels, ThreadPool& pool)
    : spec_(spec),
      glu_(glu),
      hidden_size_(hidden_size),
      kernels_(kernels),
      pool_(pool),
      choices_(most_tokens * spec.active),
      inputs_(most_tokens, hidden_size, kernels),
      first_rows_(spec.count),
      counts_(spec.count),
      outer_(kWaveRows, hidden_size),
      gates_(kWaveRows, spec.intermediate_size),
      ups_(kWaveRows, spec.intermediate_size),
      quantized_(kWaveRows, std::max(hidden_size, spec.intermediate_size), kernels) {}

std::span<Experts::Choice> Experts::choices_of(size_t token) {
  return std::span(choices_).subspan(token * spec_.active, spec_.active);
}

void Experts::route(const Layer& layer, size_t token, float* scores, const float* input) {
  if (layer.gate.quantized() || layer.up.quantized()) inputs_.write(token, input, hidden_size_);
  const std::span bias = layer.choice_bias;
  const bool is_softmax = spec_.gating == arch::Gating::kSoftmax;
  const std::span choices = choices_of(token);
  if (!is_softmax) std::transform(scores, scores + spec_.count, scores, sigmoid);
  const auto merit_of = [&](size_t expert) {
    return scores[expert] + (bias.empty() ? 0 : bias[expert]);
  };
  const uint32_t groups = best_groups(spec_, merit_of);
  // The best so far stand in descending order, and a later expert has to beat them.
  size_t filled = 0;
  for (size_t expert = 0; expert < spec_.count; ++expert) {
    if (spec_.groups > 1 && (groups >> (expert * spec_.groups / spec_.count) & 1U) == 0) continue;
    const float merit = merit_of(expert);
    size_t place = filled;
    for (; place > 0 && merit > choices[place - 1].weight; --place) {
      if (place < choices.size()) choices[place] = choices[place - 1];
    }
    if (place < choices.size()) choices[place] = {expert, merit};
    filled = std::min(filled + 1, choices.size());
  }
  const float best = scores[choices.front().expert];
  std::ranges::sort(choices, {}, &Choice::expert);
  float sum = std::numeric_limits<float>::min();
  for (Choice& choice : choices) {
    choice.weight = is_softmax ? std::exp(scores[choice.expert] - best) : scores[choice.expert];
    sum += choice.weight;
  }
  if (!spec_.normalizes) sum = is_softmax ? 0 : 1;
  for (size_t expert = 0; !spec_.normalizes && is_softmax && expert < spec_.count; ++expert)
    sum += std::exp(scores[expert] - best);
  for (Choice& choice : choices) {
    choice.weight *= 1 / sum;
    if (!layer.scales.empty()) choice.weight *= layer.scales[choice.expert];
  }
}

void Experts::assign_rows(size_t tokens) {
  const std::span choices = std::span(choices_).first(tokens * spec_.active);
  std::ranges::fill(counts_, 0);
  for (Choice& choice : choices) choice.row = counts_[choice.expert]++;
  size_t rows = 0;
  for (size_t expert = 0; expert < spec_.count; ++expert) {
    first_rows_[expert] = rows;
    rows += hwy::RoundUpTo(counts_[expert], kTileTokens);
  }
  row_tokens_.resize(rows);
  for (size_t index = 0; Choice& choice : choices) {
    choice.row += first_rows_[choice.expert];
    row_tokens_[choice.row] = index++ / spec_.active;
  }
}

std::vector<Experts::Group> Experts::groups_of_wave(size_t first_row) const {
  std::vector<Group> groups;
  for (size_t expert = 0; expert < spec_.count; ++expert) {
    const size_t first = std::max(first_rows_[expert], first_row);
    const size_t end = std::min(first_rows_[expert] + counts_[expert], first_row + kWaveRows);
    if (first < end) groups.push_back({expert, first - first_row, end - first});
  }
  return groups;
}

template <class Body>
void Experts::for_each_row(std::span<const Group> groups, const Body& body) {
  std::vector<std::pair<size_t, size_t>> rows;
  for (const Group& group : groups) {
    for (size_t row = group.first; row < group.first + group.count; ++row)
      rows.emplace_back(row, group.expert);
  }
  for_each_in_runs(pool_, rows.size(), [&](size_t index) { std::apply(body, rows[index]); });
}

void Experts::run_wave(const Layer& layer, size_t first_row, Strided input) {
  const std::vector<Group> groups = groups_of_wave(first_row);
  const auto product = [&](const Group& group, const Matrix& part, const Rows& from,
                           const Rows& to) {
    return Product{part, group.count, from.from(group.first),
                   quantized_.from(group.first, part.columns), to.from(group.first)};
  };

  for_each_row(groups, [&](size_t row, size_t /*expert*/) {
    const size_t token = row_tokens_[first_row + row];
    if (layer.gate.quantized() || layer.up.quantized())
      quantized_.copy(row, inputs_, token, hidden_size_);
    if (!layer.gate.quantized() || !layer.up.quantized())
      std::copy_n(input[token], hidden_size_, outer_[row]);
  });
  std::vector<Product> products;
  const size_t halves = layer.is_fused ? 2 : 1;
  for (const Group& group : groups) {
    const size_t first = halves * group.expert;
    const size_t parts = halves * spec_.count;
    products.push_back(product(group, layer.gate.part(first, parts), outer_, gates_));
    if (has_up(glu_))
      products.push_back(product(group, layer.up.part(first + halves - 1, parts), outer_, ups_));
  }
  multiply(products, kernels_, pool_);

  for_each_row(groups, [&](size_t row, size_t expert) {
    add_bias(gates_[row], layer.gate_bias, expert, spec_.intermediate_size);
    add_bias(ups_[row], layer.up_bias, expert, spec_.intermediate_size);
    kernels_.glu(glu_, gates_[row], (has_up(glu_) ? ups_ : gates_)[row], spec_.intermediate_size);
    if (layer.down.quantized()) quantized_.write(row, gates_[row], spec_.intermediate_size);
  });
  products.clear();
  for (const Group& group : groups)
    products.push_back(product(group, layer.down.part(group.expert, spec_.count), gates_, outer_));
  multiply(products, kernels_, pool_);
}

void Experts::run(const Layer& layer, size_t tokens, Strided input, Strided output) {
  assign_rows(tokens);
  for (size_t first = 0; first < row_tokens_.size(); first += kWaveRows) {
    run_wave(layer, first, input);
    for_each_in_runs(pool_, tokens, [&](size_t token) {
      for (const Choice& choice : choices_of(token)) {
        if (choice.row < first || choice.row >= first + kWaveRows) continue;
        add_bias(outer_[choice.row - first], layer.down_bias, choice.expert, hidden_size_);
        add(output[token], outer_[choice.row - first], hidden_size_, choice.weight);
      }
    });
  }
}

}  // namespace reprise::native
