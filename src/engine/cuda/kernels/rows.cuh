// Operations on each row alone. All that come between two products are one launch, in which a block
// takes its row through them.
//
// The order of a sum depends on the size of a block, which is therefore fixed for each model.
#pragma once

#include "engine/cuda/kernels/common.cuh"

// NOLINTBEGIN(bugprone-implicit-widening-of-multiplication-result): offsets within a tile are
// small.
namespace reprise::cuda {
namespace row {

/// Calls `body(column)` for this thread's share of every fourth column.
template <class Body>
REPRISE_DEVICE void for_each_quad(int size, const Body& body) {
  for (int column = 4 * thread_index(); column < size; column += 4 * thread_count()) body(column);
}

REPRISE_DEVICE float sum_of_squares(Float4 x) {
  return fma(x.x, x.x, fma(x.y, x.y, fma(x.z, x.z, x.w * x.w)));
}

/// A NaN becomes a number too, so that a page never holds one.
REPRISE_DEVICE Word2 to_finite_halves(Float4 x) {
  const auto clamp = [](float value) { return min(max(value, -65504.0F), 65504.0F); };
  return {pack_halves(clamp(x.x), clamp(x.y)), pack_halves(clamp(x.z), clamp(x.w))};
}

// The whole block takes a whole row, and a warp takes each shorter run.
REPRISE_DEVICE void apply(const Norm& norm, int row) {
  const bool is_whole = norm.run == norm.size;
  const int first = 4 * (is_whole ? thread_index() : lane_index());
  const int stride = 4 * (is_whole ? thread_count() : kWarpLanes);
  for (int at = is_whole ? 0 : warp_index() * norm.run; at < norm.size;
       at += warp_count() * norm.run) {
    const float* input = norm.input[row] + at;
    float sum = 0;
    for (int i = first; i < norm.run; i += stride) sum += sum_of_squares(load<Float4>(input + i));
    sum = is_whole ? block_reduce<Add>(sum) : warp_reduce<Add>(sum);
    const float scale = reciprocal_sqrt((sum / static_cast<float>(norm.run)) + norm.epsilon);
    for (int i = first; i < norm.run; i += stride) {
      store(norm.output[row] + at + i,
            load<Float4>(input + i) * scale * load<Float4>(norm.weights + i));
    }
  }
}

REPRISE_DEVICE float gelu(float x) {
  return x * sigmoid(x * fma(x * x, 0.07135482F, 1.5957691F));
}

REPRISE_DEVICE float map(Function function, float x, float y, float factor) {
  // clang-format off
  switch (function) {
    case Function::kScale: return x * factor;
    case Function::kSilu: return x * sigmoid(x);
    case Function::kGelu: return gelu(x);
    case Function::kTanh: return (2 * sigmoid(2 * x)) - 1;
    case Function::kAdd: return fma(y, factor, x);
    case Function::kMultiply: return x * y;
    case Function::kSigmoidGate:
    case Function::kSigmoidOfFirst: return x * sigmoid(y);
    case Function::kSiluGlu: return x * sigmoid(x) * y;
    case Function::kGeluGlu: return gelu(x) * y;
    case Function::kClampedGlu: break;
  }
  // clang-format on
  x = min(x, 7.0F);
  return x * sigmoid(1.702F * x) * (min(max(y, -7.0F), 7.0F) + 1);
}

REPRISE_DEVICE void apply(const Map& operation, int row) {
  dispatch<static_cast<size_t>(Function::kClampedGlu) + 1>(
      static_cast<size_t>(operation.function), [&]<size_t Index>() {
        constexpr auto kFunction = static_cast<Function>(Index);
        const int stride = 4 * thread_count() * static_cast<int>(gridDim.y);
        for (int column = 4 * ((block_y() * thread_count()) + thread_index());
             column < operation.size; column += stride) {
          auto x = load<Float4>(operation.target[row] + column);
          const float* operand = operation.operand[row];
          const Float4 y =
              kFunction == Function::kSigmoidOfFirst
                  ? Float4(*operand)
                  : (kFunction >= Function::kAdd ? load<Float4>(operand + column) : Float4(0));
#pragma unroll
          for (int i = 0; i < 4; ++i) x[i] = map(kFunction, x[i], y[i], operation.factor);
          store(operation.target[row] + column, x);
        }
      });
}

REPRISE_DEVICE void apply(const TakeRuns& take, int row) {
  for_each_quad(take.size, [&](int column) {
    store(take.output[row] + column,
          load<Float4>(take.input[row] + column + (column / take.run * take.run)));
  });
}

// Whole turns overflow out of the product, so the angle is as exact at any position.
REPRISE_DEVICE void apply(const Angles& angles, int row) {
  constexpr float kRadians = std::numbers::pi_v<float> * 0x1p-31F;
  for (int pair = thread_index(); pair < angles.pairs; pair += thread_count()) {
    const Frequency frequency = angles.frequencies[pair];
    const uint64_t turn = frequency.turn * angles.coordinates[row][frequency.axis];
    const float angle = static_cast<float>(static_cast<int32_t>(turn >> 32U)) * kRadians;
    angles.output[row][pair] = cosine(angle) * angles.magnitude;
    angles.output[row][angles.pairs + pair] = sine(angle) * angles.magnitude;
  }
}

REPRISE_DEVICE void apply(const Rotate& rotate, int row) {
  const int pairs = rotate.pairs;
  for (int i = thread_index(); i < rotate.size / rotate.head_size * pairs; i += thread_count()) {
    const int pair = i % pairs;
    float* first = rotate.heads[row] + (i / pairs * rotate.head_size) +
                   (rotate.is_neighbours != 0 ? 2 * pair : pair);
    float* second = first + (rotate.is_neighbours != 0 ? 1 : pairs);
    const float cos = rotate.angles[row][pair];
    const float sin = rotate.angles[row][pairs + pair];
    const float x = *first;
    const float y = *second;
    *first = (x * cos) - (y * sin);
    *second = (x * sin) + (y * cos);
  }
}

REPRISE_DEVICE void apply(const Store& operation, int row) {
  const KvPlace& kv = operation.kv;
  const TokenPlace place = operation.places[row];
  for_each_quad(operation.size, [&](int column) {
    HalfBits* keys = kv.keys(place.table, column / kv.head_size, place.position);
    store(keys + operation.offset + (column % kv.head_size),
          to_finite_halves(load<Float4>(operation.input[row] + column)));
  });
}

REPRISE_DEVICE void apply(const PrepareQueries& prepare, int row) {
  const int spans = prepare.places[row].position / prepare.span;
  const float sharpness = 1 + (prepare.temperature * kLn2 * log2(static_cast<float>(1 + spans)));
  HalfBits* output = prepare.output + (static_cast<int64_t>(row) * prepare.size);
  for_each_quad(prepare.size, [&](int column) {
    const auto queries = load<Float4>(prepare.input[row] + column);
    store(output + column, to_finite_halves(queries * (prepare.factor * sharpness)));
  });
}

REPRISE_DEVICE void apply(const PrepareProduct& prepare, int row) {
  const auto size = static_cast<int>(prepare.size);
  const float* input = prepare.input[row];
  float peak = 0;
  for_each_quad(size, [&](int column) {
    const Float4 x = __builtin_elementwise_abs(load<Float4>(input + column));
    peak = max(max(peak, max(x.x, x.y)), max(x.z, x.w));
  });
  // The largest lands from 2^14 to below 2^15. These are the biased exponents of floats.
  const int exponent = max(std::bit_cast<int>(block_reduce<Max>(peak)) >> 23, 64) - 14;
  if (thread_index() == 0) prepare.output.scales[row] = std::bit_cast<float>(exponent << 23);
  const auto factor = std::bit_cast<float>((254 - exponent) << 23);
  for_each_quad(static_cast<int>(prepare.output.rows.stride), [&](int column) {
    const Float4 x = column < size ? load<Float4>(input + column) * factor : Float4(0);
    store(prepare.output.rows[row] + column, Word2{pack_halves(x.x, x.y), pack_halves(x.z, x.w)});
  });
}

// The first warp does it, and a lane keeps one choice.
REPRISE_DEVICE void apply(const Route& route, int row) {
  if (warp_index() > 0) return;
  const int lane = lane_index();
  const auto score_of = [&](int expert) {
    return route.is_sigmoid != 0 ? sigmoid(route.scores[row][expert]) : route.scores[row][expert];
  };
  int own = 0;
  uint64_t last = ~uint64_t{0};
  for (int choice = 0; choice < route.active; ++choice) {
    uint64_t best = 0;
    for (int expert = lane; expert < route.count; expert += kWarpLanes) {
      const float bias = route.choice_bias != nullptr ? route.choice_bias[expert] : 0;
      const uint64_t key = RankKey::of(score_of(expert) + bias, expert);
      if (key < last) best = max(best, key);
    }
    last = warp_reduce<Max>(best);
    if (lane == choice) own = RankKey::index(last);
  }
  const bool has_choice = lane < route.active;
  float weight = score_of(own);
  if (route.is_sigmoid == 0) weight = exp(weight - shuffle(weight, 0));
  weight /= warp_reduce<Add>(has_choice ? weight : 0) + std::numeric_limits<float>::min();
  if (route.scales != nullptr) weight *= route.scales[own];
  int rank = 0;
  for (int other = 0; other < route.active; ++other) rank += shuffle(own, other) < own ? 1 : 0;
  if (has_choice) route.choices[(row * route.active) + rank] = {own, weight};
}

REPRISE_DEVICE void apply(const SumExperts& sum, int row) {
  for_each_quad(sum.size, [&](int column) {
    Float4 total = 0;
    for (int choice = row * sum.active; choice < (row + 1) * sum.active; ++choice) {
      total = fma<Float4>(load<Float4>(sum.results[choice] + column), sum.choices[choice].weight,
                          total);
    }
    store(sum.output[row] + column, total);
  });
}

REPRISE_DEVICE float softplus(float x) {
  if (x > 20) return x;
  // The logarithm loses its precision near 1, where a series is better.
  const float power = exp(x);
  if (power < 0.03F)
    return power * fma(power, fma(power, fma(power, -0.25F, 1.0F / 3), -0.5F), 1.0F);
  return kLn2 * log2(1 + power);
}

REPRISE_DEVICE void apply(const DeltaGates& gates, int row) {
  for (int head = thread_index(); head < gates.heads; head += thread_count()) {
    gates.steps[row][head] = exp(gates.rates[head] * softplus(gates.steps[row][head]));
    gates.strengths[row][head] = sigmoid(gates.strengths[row][head]);
  }
}

REPRISE_DEVICE void apply(const Save& save, int row) {
  float* target = save.targets[row];
  if (target == nullptr) return;
  for_each_quad(save.size, [&](int column) {
    store(target + save.offset + column, load<Float4>(save.input[row] + column));
  });
}

}  // namespace row

REPRISE_KERNEL(run_rows, 1024, RowProgram) {
  for (int index = 0; index < params.count; ++index) {
    if (index > 0) __syncthreads();
    const row::Operation& operation = params.operations[index];
    dispatch<std::tuple_size_v<row::Operations>>(operation.kind, [&]<size_t Kind>() {
      using Operands = std::tuple_element_t<Kind, row::Operations>;
      row::apply(*reinterpret_cast<const Operands*>(operation.operands.data()), block_x());
    });
  }
}

/// A thread takes its columns through all rows, since a row's target may be another's source.
REPRISE_KERNEL(narrow, 256, NarrowParams) {
  const int column = 4 * ((block_x() * thread_count()) + thread_index());
  if (column >= params.size) return;
  for (int row = 0; row < params.count; ++row)
    store(params.target[row] + column, load<Float4>(params.target[params.kept[row]] + column));
}

REPRISE_KERNEL(trim_page, 256, TrimParams) {
  const int at = 16 * ((block_x() * thread_count()) + thread_index());
  if (at >= params.bytes) return;
  const int row = at / (2 * params.head_size);
  if (row >= 2 * kPageTokens * params.heads || row % kPageTokens >= params.tokens)
    store<Word4>(params.page + (at / 2), 0);
}

}  // namespace reprise::cuda
// NOLINTEND(bugprone-implicit-widening-of-multiplication-result)
