// Kernels that carry state from token to token. They go token by token in a prefill too, with the
// state in registers, since a chunked form would round otherwise than decoding.
#pragma once

#include "engine/cuda/kernels/common.cuh"

// NOLINTBEGIN(bugprone-implicit-widening-of-multiplication-result): offsets within a tile are
// small.
namespace reprise::cuda {

REPRISE_DEVICE Rows rows_of(const RecurrentOperand& operand, const RecurrentStep& step,
                            const Piece& piece) {
  if (piece.saved != nullptr) return {piece.saved + operand.saved_offset, step.saved_stride};
  return {operand.rows[piece.first], operand.rows.stride};
}

/// Writes a part of the operation's state, at the float `index`, wherever `piece` wants it.
template <class Value>
REPRISE_DEVICE void keep(const RecurrentStep& step, const RecurrentRun& run, const Piece& piece,
                         int64_t index, Value value) {
  index += step.offset;
  if (piece.commits != 0) store(run.state + index, value);
  if (piece.snapshot == nullptr) return;
  store(reinterpret_cast<float*>(piece.snapshot[index / step.page_floats]) +
            (index % step.page_floats),
        value);
}

/// It works in place, so a turn's inputs go through shared memory, below those that came before
/// them. Fewer taps than `kMaxTaps` leave the oldest places unused.
REPRISE_EARLY_KERNEL(convolve, 256, ConvolveParams) {
  constexpr int kTokens = ConvolveParams::kWarpTokens;
  constexpr int kEarlier = kMaxTaps - 1;
  let_next_kernel_start();
  const int channel = min((block_x() * kWarpLanes) + lane_index(), params.channels - 1);
  const bool is_real = (block_x() * kWarpLanes) + lane_index() < params.channels;
  const RecurrentStep& step = params.step;
  const RecurrentRun run = step.runs[block_y()];
  const int unused = kMaxTaps - params.taps;
  const auto index_of = [&](int tap) { return ((tap - unused) * params.channels) + channel; };
  const auto input = [&](int token) -> float& {
    return reinterpret_cast<float*>(
        shared_memory())[((kEarlier + token) * kWarpLanes) + lane_index()];
  };
  float weights[kMaxTaps] = {};
  float earlier[kMaxTaps] = {};
#pragma unroll
  for (int tap = 0; tap < kMaxTaps; ++tap) {
    if (tap < unused) continue;
    weights[tap] = params.weights[index_of(tap)];
    if (tap < kEarlier) earlier[tap] = run.state[step.offset + index_of(tap)];
  }
  Piece piece = step.pieces[run.first_piece];
  wait_for_earlier_kernels();
  const int own = warp_index() * kTokens;
  for (int number = 0; number < run.pieces; ++number) {
    if (number > 0) piece = step.pieces[run.first_piece + number];
    const Rows signal = rows_of(params.signal, step, piece);
    for (int first = 0; first < piece.count; first += warp_count() * kTokens) {
      const int count = min(warp_count() * kTokens, piece.count - first);
      float inputs[kTokens];
#pragma unroll
      for (int i = 0; i < kTokens; ++i)
        inputs[i] = own + i < count ? signal[first + own + i][channel] : 0;
      __syncthreads();
#pragma unroll
      for (int i = -kEarlier; i < kTokens; ++i) {
        if (i >= 0 || own == 0) input(own + i) = i < 0 ? earlier[kEarlier + i] : inputs[i];
      }
      __syncthreads();
#pragma unroll
      for (int i = 0; i < kTokens; ++i) {
        float sum = 0;
#pragma unroll
        for (int tap = 0; tap < kMaxTaps; ++tap) {
          const int at = i + tap - kEarlier;
          if (tap >= unused) sum = fma(at < 0 ? input(own + at) : inputs[at], weights[tap], sum);
        }
        if (is_real && own + i < count && piece.saved == nullptr)
          signal[first + own + i][channel] = sum;
      }
#pragma unroll
      for (int tap = 0; tap < kEarlier; ++tap) earlier[tap] = input(count - kEarlier + tap);
    }
#pragma unroll
    for (int tap = 0; tap < kEarlier; ++tap) {
      if (is_real && own == 0 && tap >= unused) keep(step, run, piece, index_of(tap), earlier[tap]);
    }
  }
}

/// A block's columns of one head. Each lane of a column has every eighth quad of its rows.
/// Neighbouring lanes have the same rows, which shared memory then gives them in half the time.
template <bool Corrects>
class LinearAttentionBlock {
 public:
  using Params = LinearAttentionParams;

  REPRISE_DEVICE explicit LinearAttentionBlock(const Params& params)
      : params_(params),
        run_(params.step.runs[block_y()]),
        head_(block_x() * Params::kColumns / params.value_size) {}

  REPRISE_DEVICE void run() {
#pragma unroll
    for (int quad = 0; quad < kQuads; ++quad) {
      const float* from = run_.state + params_.step.offset + state_index(quad);
      state_[quad] = row_of(quad) < params_.key_size ? load<Float4>(from) : Float4(0);
    }
    Piece piece = params_.step.pieces[run_.first_piece];
    wait_for_earlier_kernels();
    for (int number = 0; number < run_.pieces; ++number) {
      if (number > 0) piece = params_.step.pieces[run_.first_piece + number];
      run(piece);
#pragma unroll
      for (int quad = 0; quad < kQuads; ++quad) {
        if (row_of(quad) < params_.key_size)
          keep(params_.step, run_, piece, state_index(quad), state_[quad]);
      }
    }
  }

 private:
  static constexpr int kQuads = Params::kMaxKeySize / Params::kColumnLanes / 4;
  // A token's floats in shared memory. The last two have four heads each, for alignment.
  static constexpr int kKeys = Params::kMaxKeySize;
  static constexpr int kValues = 2 * kKeys;
  static constexpr int kDecays = kValues + Params::kColumns;
  static constexpr int kStrengths = kDecays + 4;

  static constexpr int kWarpColumns = kWarpLanes / Params::kColumnLanes;

  REPRISE_DEVICE static int own_part() { return lane_index() / kWarpColumns; }
  REPRISE_DEVICE static int own_column() {
    return (warp_index() * kWarpColumns) + (lane_index() % kWarpColumns);
  }
  REPRISE_DEVICE static int column() { return (block_x() * Params::kColumns) + own_column(); }
  REPRISE_DEVICE static int row_of(int quad) {
    return 4 * ((quad * Params::kColumnLanes) + own_part());
  }
  REPRISE_DEVICE int state_index(int quad) const {
    return (column() * params_.key_size) + row_of(quad);
  }
  REPRISE_DEVICE static float* shared_token(int token) {
    const int place = token & ((2 * Params::kBatch) - 1);
    return reinterpret_cast<float*>(shared_memory()) + (place * Params::kTokenFloats);
  }

  // Where this thread's quad of a token's floats comes from, or no rows if it is zeros.
  REPRISE_DEVICE Rows source(const Piece& piece) const {
    const auto from = [&](const RecurrentOperand& operand, int offset) {
      const Rows rows = rows_of(operand, params_.step, piece);
      return Rows{rows.first + offset, rows.stride};
    };
    const int at = 4 * thread_index();
    if (at >= kStrengths) return from(params_.strengths, head_ / 4 * 4);
    if (at >= kDecays) return from(params_.decays, head_ / 4 * 4);
    if (at >= kValues) return from(params_.values, (block_x() * Params::kColumns) + at - kValues);
    if (at % kKeys >= params_.key_size) return {};
    const int offset =
        (head_ / params_.key_run % params_.key_heads * params_.key_size) + (at % kKeys);
    return at >= kKeys ? from(params_.keys, offset) : from(params_.queries, offset);
  }

  REPRISE_DEVICE void run(const Piece& piece) {
    const Rows from = source(piece);
    const bool reads = from.first != nullptr;
    const auto fetch = [&](int first) {
      const int at = 4 * thread_index();
      for (int t = first; at < Params::kTokenFloats && t < min(first + Params::kBatch, piece.count);
           ++t)
        copy_async(shared_token(t) + at, reads ? from[t] : run_.state, reads);
      commit_copies();
    };
    fetch(0);
    for (int first = 0; first < piece.count; first += Params::kBatch) {
      wait_for_copies<0>();
      __syncthreads();
      fetch(first + Params::kBatch);
#pragma nounroll
      for (int t = first; t < min(first + Params::kBatch, piece.count); t += Params::kColumnLanes) {
        const float output = learn_some(shared_token(t), piece.count - t);
        if (piece.saved == nullptr && t + own_part() < piece.count)
          params_.output[piece.first + t + own_part()][column()] = output;
      }
    }
    __syncthreads();
  }

  REPRISE_DEVICE float recall(const float* key) const {
    Float4 sums = 0;
#pragma unroll
    for (int quad = 0; quad < kQuads; ++quad)
      sums = fma(state_[quad], load<Float4>(key + row_of(quad)), sums);
    float sum = (sums.x + sums.y) + (sums.z + sums.w);
#pragma unroll
    for (int distance = kWarpColumns; distance < kWarpLanes; distance *= 2)
      sum += shuffle(sum, lane_index() ^ distance);
    return sum;
  }

  // Takes a token for each lane of a column, if so many are `left`, and returns the lane's output.
  REPRISE_DEVICE float learn_some(const float* tokens, int left) {
    float own = 0;
    const auto take = [&](int t) {
      const float output = learn(tokens + (t * Params::kTokenFloats));
      own = t == own_part() ? output : own;
    };
    // Without branches, one token's output is summed while the next one's lesson is.
    if (left >= Params::kColumnLanes) {
#pragma unroll
      for (int t = 0; t < Params::kColumnLanes; ++t) take(t);
    } else {
#pragma nounroll
      for (int t = 0; t < left; ++t) take(t);
    }
    return own;
  }

  // Returns the token's output.
  REPRISE_DEVICE float learn(const float* token) {
    const float decay = token[kDecays + (head_ % 4)];
    float lesson = token[kValues + own_column()];
    if constexpr (Corrects) lesson = fma(-decay, recall(token + kKeys), lesson);
    lesson *= token[kStrengths + (head_ % 4)];
#pragma unroll
    for (int quad = 0; quad < kQuads; ++quad) {
      state_[quad] =
          fma<Float4>(load<Float4>(token + kKeys + row_of(quad)), lesson, state_[quad] * decay);
    }
    return recall(token);
  }

  const Params& params_;
  RecurrentRun run_;
  int head_;
  Float4 state_[kQuads];
};

// The bound is that of three blocks, so that they have registers for sharing a processor.
REPRISE_EARLY_KERNEL(delta_rule, 384, LinearAttentionParams) {
  let_next_kernel_start();
  LinearAttentionBlock<true>{params}.run();
}
REPRISE_EARLY_KERNEL(mamba2, 384, LinearAttentionParams) {
  let_next_kernel_start();
  LinearAttentionBlock<false>{params}.run();
}

}  // namespace reprise::cuda
// NOLINTEND(bugprone-implicit-widening-of-multiplication-result)
