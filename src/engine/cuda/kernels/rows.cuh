// Operations on each row alone. All that come between two products are one launch, in which a block
// takes its row through them. No result depends on the size of the block.
#pragma once

#include "engine/cuda/kernels/common.cuh"

// NOLINTBEGIN(bugprone-implicit-widening-of-multiplication-result): offsets within a tile are
// small.
namespace reprise::cuda {
namespace row {

REPRISE_DEVICE float* row_of(const Rows& rows, int row) {
  if (rows.stride != kStaged) return rows[row];
  return reinterpret_cast<float*>(shared_memory() + reinterpret_cast<size_t>(rows.first));
}

/// Calls `body(column)` for this thread's share of every fourth column.
template <class Body>
REPRISE_DEVICE void for_each_quad(int size, const Body& body) {
#pragma nounroll
  for (int column = 4 * thread_index(); column < size; column += 4 * thread_count()) body(column);
}

/// Divides by a size that is mostly a power of two, which is far quicker.
struct Divided {
  REPRISE_DEVICE Divided(int value, int size)
      : quotient((size & (size - 1)) == 0 ? value >> (31 - __builtin_clz(size)) : value / size),
        remainder(value - (quotient * size)) {}

  int quotient, remainder;
};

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
  constexpr int kPart = RowProgram::kPartColumns;
  const float* input = row_of(norm.input, row);
  const float* weights = row_of(norm.weights, row);
  float* output = row_of(norm.output, row);
  const int own = 4 * lane_index();
  const auto write = [&](int at, int column, float scale) {
    store(output + at + column,
          load<Float4>(input + at + column) * scale * load<Float4>(weights + column));
  };
  const auto scale_of = [&](float sum) {
    return reciprocal_sqrt(
        fma(warp_reduce<Add>(sum), reciprocal(static_cast<float>(norm.run)), norm.epsilon));
  };
  if (norm.run == norm.size) {
    auto* parts = reinterpret_cast<float*>(shared_memory());
#pragma nounroll
    for (int at = warp_index() * kPart; at < norm.size; at += warp_count() * kPart) {
      const float sum = warp_reduce<Add>(
          at + own < norm.size ? sum_of_squares(load<Float4>(input + at + own)) : 0);
      if (lane_index() == 0) parts[at / kPart] = sum;
    }
    __syncthreads();
    float sum = 0;
#pragma nounroll
    for (int part = lane_index(); part * kPart < norm.size; part += kWarpLanes) sum += parts[part];
    const float scale = scale_of(sum);
    return for_each_quad(norm.size, [&](int column) { write(0, column, scale); });
  }
#pragma nounroll
  for (int at = warp_index() * norm.run; at < norm.size; at += warp_count() * norm.run) {
    float sum = 0;
#pragma nounroll
    for (int i = own; i < norm.run; i += kPart) sum += sum_of_squares(load<Float4>(input + at + i));
    const float scale = scale_of(sum);
#pragma nounroll
    for (int i = own; i < norm.run; i += kPart) write(at, i, scale);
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
    case Function::kSignedRoot: return x * reciprocal_sqrt(max(__builtin_fabsf(x), 1e-30F));
    case Function::kSquaredRelu: return max(x, 0.0F) * x;
    case Function::kAdd: return fma(y, factor, x);
    case Function::kMultiply: return x * y;
    case Function::kSigmoidGate:
    case Function::kSigmoidOfRun: return x * sigmoid(y);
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
        // Several loads are under way at once, for rows that are not in shared memory.
        constexpr int kBatch = 3;
        const int stride = 4 * thread_count() * static_cast<int>(gridDim.y);
        float* target = row_of(operation.target, row);
        const float* operand = row_of(operation.operand, row);
#pragma nounroll
        for (int first = 4 * ((block_y() * thread_count()) + thread_index());
             first < operation.size; first += kBatch * stride) {
          // Left undefined, these would each hold registers throughout the program.
          Float4 x[kBatch] = {};
          Float4 y[kBatch] = {};
#pragma unroll
          for (int i = 0; i < kBatch; ++i) {
            const int column = first + (i * stride);
            if (column >= operation.size) break;
            x[i] = load<Float4>(target + column);
            if (kFunction == Function::kSigmoidOfRun) {
              y[i] = operand[Divided(column, operation.run).quotient];
            } else if (kFunction >= Function::kAdd) {
              y[i] = load<Float4>(operand + column);
            }
          }
#pragma unroll
          for (int i = 0; i < kBatch; ++i) {
            if (first + (i * stride) >= operation.size) break;
#pragma unroll
            for (int j = 0; j < 4; ++j)
              x[i][j] = map(kFunction, x[i][j], y[i][j], operation.factor);
            store(target + first + (i * stride), x[i]);
          }
        }
      });
}

REPRISE_DEVICE void apply(const CopyRuns& copy, int row) {
  const float* input = row_of(copy.input, row);
  float* output = row_of(copy.output, row);
  // Runs that are whole quads also start at one.
  const int width = copy.run % 4 == 0 ? 4 : 1;
#pragma nounroll
  for (int at = width * thread_index(); at < copy.count * copy.run; at += width * thread_count()) {
    const auto [run, column] = Divided(at, copy.run);
    const float* from = input + (run * copy.input_period) + column;
    float* to = output + (run * copy.output_period) + column;
    if (width == 1) {
      *to = *from;
    } else {
      store(to, load<Float4>(from));
    }
  }
}

// A warp takes each run.
REPRISE_DEVICE void apply(const SumRuns& sum, int row) {
#pragma nounroll
  for (int run = warp_index(); run < sum.count; run += warp_count()) {
    const float* input = row_of(sum.input, row) + (run * sum.run);
    float total = 0;
#pragma nounroll
    for (int column = lane_index(); column < sum.run; column += kWarpLanes) total += input[column];
    total = warp_reduce<Add>(total);
    if (lane_index() == 0) row_of(sum.output, row)[run] = total;
  }
}

// Whole turns overflow out of the product, so the angle is as exact at any position.
REPRISE_DEVICE void apply(const Angles& angles, int row) {
  constexpr float kRadians = std::numbers::pi_v<float> * 0x1p-31F;
  for (int pair = thread_index(); pair < angles.pairs; pair += thread_count()) {
    const Frequency frequency = angles.frequencies[pair];
    const uint64_t turn = frequency.turn * angles.coordinates[row][frequency.axis];
    const float angle = static_cast<float>(static_cast<int32_t>(turn >> 32U)) * kRadians;
    row_of(angles.output, row)[pair] = cosine(angle) * angles.magnitude;
    row_of(angles.output, row)[angles.pairs + pair] = sine(angle) * angles.magnitude;
  }
}

REPRISE_DEVICE void apply(const Rotate& rotate, int row) {
  const int pairs = rotate.pairs;
  const float* angles = row_of(rotate.angles, row);
  float* heads = row_of(rotate.heads, row);
  // A thread takes two pairs, whose four numbers are side by side or in two places.
  const int count = Divided(rotate.size, rotate.head_size).quotient * pairs;
#pragma nounroll
  for (int i = 2 * thread_index(); i < count; i += 2 * thread_count()) {
    const auto [head, pair] = Divided(i, pairs);
    const bool is_neighbours = rotate.is_neighbours != 0;
    float* first = heads + (head * rotate.head_size) + (is_neighbours ? 2 * pair : pair);
    float* second = first + (is_neighbours ? 2 : pairs);
    const auto cos = load<Float2>(angles + pair);
    const auto sin = load<Float2>(angles + pairs + pair);
    const auto low = load<Float2>(first);
    const auto high = load<Float2>(second);
    const Float2 x = is_neighbours ? Float2{low.x, high.x} : low;
    const Float2 y = is_neighbours ? Float2{low.y, high.y} : high;
    const Float2 new_x = (x * cos) - (y * sin);
    const Float2 new_y = (x * sin) + (y * cos);
    store(first, is_neighbours ? Float2{new_x.x, new_y.x} : new_x);
    store(second, is_neighbours ? Float2{new_x.y, new_y.y} : new_y);
  }
}

REPRISE_DEVICE void apply(const Store& operation, int row) {
  const KvPlace& kv = operation.kv;
  const TokenPlace place = operation.places[row];
  for_each_quad(operation.size, [&](int column) {
    const auto [head, within] = Divided(column, kv.head_size);
    store(kv.keys(place.table, head, place.position) + operation.offset + within,
          to_finite_halves(load<Float4>(row_of(operation.input, row) + column)));
  });
}

REPRISE_DEVICE void apply(const StoreIndex& operation, int row) {
  const TokenPlace place = operation.places[row];
  if ((place.position + 1) % kIndexedTokens != 0) return;
  HalfBits* key = operation.kv.index_key(place.table, place.position / kIndexedTokens);
  for_each_quad(static_cast<int>(operation.size), [&](int column) {
    const auto halves = std::bit_cast<uint64_t>(
        to_finite_halves(load<Float4>(row_of(operation.input, row) + column)));
#pragma unroll
    for (int i = 0; i < 4; ++i)
      key[(column + i) * kPageIndexKeys] = static_cast<HalfBits>(halves >> (16 * i));
  });
}

REPRISE_DEVICE void apply(const PrepareQueries& prepare, int row) {
  const int spans = prepare.temperature != 0 ? prepare.places[row].position / prepare.span : 0;
  const float sharpness = 1 + (prepare.temperature * kLn2 * log2(static_cast<float>(1 + spans)));
  HalfBits* output = prepare.output + (static_cast<int64_t>(row) * prepare.size);
  for_each_quad(prepare.size, [&](int column) {
    const auto queries = load<Float4>(row_of(prepare.input, row) + column);
    store(output + column, to_finite_halves(queries * (prepare.factor * sharpness)));
  });
}

REPRISE_DEVICE void apply(const PrepareProduct& prepare, int row) {
  const auto size = static_cast<int>(prepare.size);
  const float* input = row_of(prepare.input, row);
  float peak = 0;
  for_each_quad(size, [&](int column) {
    const Float4 x = __builtin_elementwise_abs(load<Float4>(input + column));
    peak = max(max(peak, max(x.x, x.y)), max(x.z, x.w));
  });
  // The largest lands from 2^14 to below 2^15. These are the biased exponents of floats.
  const int exponent = max(std::bit_cast<int>(block_reduce<Max>(peak)) >> 23, 64) - 14;
  if (thread_index() == 0) prepare.output.scales[row] = std::bit_cast<float>(exponent << 23);
  const auto factor = std::bit_cast<float>((254 - exponent) << 23);
  for_each_quad((size + kChunkColumns - 1) / kChunkColumns * kChunkColumns, [&](int column) {
    const Float4 x = column < size ? load<Float4>(input + column) * factor : Float4(0);
    store(prepare.output.chunk(column / kChunkColumns) + swizzled(row, column / 8 % 8) +
              (column % 8 * 2),
          Word2{pack_halves(x.x, x.y), pack_halves(x.z, x.w)});
  });
}

// A bit for each group that a token's experts may come from. A lane scores a group.
REPRISE_DEVICE uint32_t best_groups(const Route& route, const auto& merit_of) {
  const int size = route.count / route.groups;
  const int own = min(lane_index(), route.groups - 1);
  float best = -kInfinity;
  float second = -kInfinity;
#pragma nounroll
  for (int expert = own * size; expert < (own + 1) * size; ++expert) {
    const float merit = merit_of(expert);
    second = max(second, min(best, merit));
    best = max(best, merit);
  }
  const uint64_t key = RankKey::of(route.is_sigmoid != 0 ? best + second : best, own);
  int ahead = 0;
#pragma nounroll
  for (int other = 0; other < route.groups; ++other) ahead += shuffle(key, other) > key ? 1 : 0;
  return warp_reduce<Add>(lane_index() == own && ahead < route.active_groups ? 1U << own : 0U);
}

// The first warp does it, and a lane keeps one choice.
REPRISE_DEVICE void apply(const Route& route, int row) {
  if (warp_index() > 0) return;
  const int lane = lane_index();
  const auto score_of = [&](int expert) {
    return route.is_sigmoid != 0 ? sigmoid(row_of(route.scores, row)[expert])
                                 : row_of(route.scores, row)[expert];
  };
  const auto merit_of = [&](int expert) {
    return score_of(expert) + (route.choice_bias != nullptr ? route.choice_bias[expert] : 0);
  };
  const uint32_t groups = route.groups > 1 ? best_groups(route, merit_of) : 1;
  int own = 0;
  uint64_t last = ~uint64_t{0};
  for (int choice = 0; choice < route.active; ++choice) {
    uint64_t best = 0;
#pragma unroll 8
    for (int expert = lane; expert < route.count; expert += kWarpLanes) {
      const uint64_t key = RankKey::of(merit_of(expert), expert);
      const int group = route.groups > 1 ? expert * route.groups / route.count : 0;
      if (key < last && (groups >> group & 1U) != 0) best = max(best, key);
    }
    last = warp_reduce<Max>(best);
    if (lane == choice) own = RankKey::index(last);
  }
  const bool has_choice = lane < route.active;
  float weight = score_of(own);
  const float peak = shuffle(weight, 0);
  if (route.is_sigmoid == 0) weight = exp(weight - peak);
  if (route.normalizes != 0) {
    weight /= warp_reduce<Add>(has_choice ? weight : 0) + std::numeric_limits<float>::min();
  } else if (route.is_sigmoid == 0) {
    float sum = 0;
#pragma nounroll
    for (int expert = lane; expert < route.count; expert += kWarpLanes)
      sum += exp(score_of(expert) - peak);
    weight /= warp_reduce<Add>(sum);
  }
  if (route.scales != nullptr) weight *= route.scales[own];
  int rank = 0;
  for (int other = 0; other < route.active; ++other) rank += shuffle(own, other) < own ? 1 : 0;
  if (has_choice) route.choices[(row * route.active) + rank] = {own, weight};
}

REPRISE_DEVICE void apply(const SumExperts& sum, int row) {
  for_each_quad(sum.size, [&](int column) {
    Float4 total = 0;
#pragma unroll 8
    for (int choice = 0; choice < sum.active; ++choice) {
      total = fma<Float4>(load<Float4>(row_of(sum.results, row) + (choice * sum.size) + column),
                          sum.choices[(row * sum.active) + choice].weight, total);
    }
    store(row_of(sum.output, row) + column, total);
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

REPRISE_DEVICE void apply(const LinearGates& gates, int row) {
  for (int head = thread_index(); head < gates.heads; head += thread_count()) {
    const float step = softplus(row_of(gates.steps, row)[head]);
    float& strength = row_of(gates.strengths, row)[head];
    row_of(gates.steps, row)[head] = exp(gates.rates[head] * step);
    strength = gates.corrects != 0 ? sigmoid(strength) : step;
  }
}

REPRISE_DEVICE void apply(const Save& save, int row) {
  float* target = save.targets[row];
  if (target == nullptr) return;
  for_each_quad(save.size, [&](int column) {
    store(target + save.offset + column, load<Float4>(row_of(save.input, row) + column));
  });
}

REPRISE_DEVICE void fetch(const Staged& staged, int row) {
  for_each_quad(staged.size, [&](int column) {
    copy_async(shared_memory() + staged.offset + (4 * column), staged.rows[row] + column);
  });
}

REPRISE_DEVICE void write_back(const Staged& staged, int row) {
  for_each_quad(staged.size, [&](int column) {
    store(staged.rows[row] + column, load<Float4>(shared_memory() + staged.offset + (4 * column)));
  });
}

}  // namespace row

REPRISE_EARLY_KERNEL(run_rows, 1024, RowProgram) {
  const auto for_each_staged = [&](const auto& body) {
#pragma nounroll
    for (int index = 0; index < params.staged_count; ++index) body(params.staged[index]);
  };
  let_next_kernel_start();
  // Weights are one row for all, and need not wait. Nor does the first reading of the program.
  for_each_staged([](const row::Staged& each) {
    if (each.rows.stride == 0) row::fetch(each, 0);
  });
  int64_t kinds = 0;
  for (int index = 0; index < params.count; ++index) kinds |= params.operations[index].kind;
  if (kinds < 0) return;
  wait_for_earlier_kernels();
  for_each_staged([](const row::Staged& each) {
    if (each.is_fetched != 0 && each.rows.stride != 0) row::fetch(each, block_x());
  });
  commit_copies();
  wait_for_copies<0>();
#pragma nounroll
  for (int index = 0; index < params.count; ++index) {
    __syncthreads();
    const row::Operation& operation = params.operations[index];
    dispatch<std::variant_size_v<row::AnyOperation> - 1>(operation.kind, [&]<size_t Kind>() {
      using Operands = std::variant_alternative_t<Kind, row::AnyOperation>;
      row::apply(*reinterpret_cast<const Operands*>(operation.operands.data()), block_x());
    });
  }
  __syncthreads();
  for_each_staged([](const row::Staged& each) {
    if (each.is_stored != 0) row::write_back(each, block_x());
  });
}

/// A thread takes its columns through all rows, since a row's target may be another's source.
REPRISE_KERNEL(gather, 256, GatherParams) {
  const int column = 4 * ((block_x() * thread_count()) + thread_index());
  if (column >= params.size) return;
  for (int row = 0; row < params.count; ++row)
    store(params.target[row] + column, load<Float4>(params.source[params.kept[row]] + column));
}

REPRISE_KERNEL(trim_page, 256, TrimParams) {
  const int at = 16 * ((block_x() * thread_count()) + thread_index());
  if (at >= params.bytes) return;
  const int row = at / (2 * params.head_size);
  const bool is_head = row < kPageTokens * params.parts;
  if (is_head || params.has_index == 0) {
    if (!is_head || row % kPageTokens >= params.tokens) store<Word4>(params.page + (at / 2), 0);
    return;
  }
  for (int index = at / 2; index < (at / 2) + 8; ++index) {
    if (index % kPageIndexKeys >= params.tokens / kIndexedTokens) params.page[index] = 0;
  }
}

}  // namespace reprise::cuda
// NOLINTEND(bugprone-implicit-widening-of-multiplication-result)
