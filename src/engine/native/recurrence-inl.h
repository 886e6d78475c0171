// Kernels that carry state from token to token. Included once for each Highway target.
//
// They go token by token in a prefill too. A chunked form would round otherwise than decoding.
#if defined(REPRISE_RECURRENCE_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef REPRISE_RECURRENCE_INL
#undef REPRISE_RECURRENCE_INL
#else
#define REPRISE_RECURRENCE_INL
#endif

#include "engine/native/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace reprise::native::HWY_NAMESPACE {

inline void convolve(const ConvolutionRun& run) {
  for (size_t t = 0; t < run.tokens; ++t) {
    for (size_t c = 0; c < run.channels; c += kLanes) {
      Floats later = load_floats(run.signal[t] + c);
      Floats sum = hn::Mul(later, load_floats(run.weights[run.taps - 1] + c));
      for (size_t tap = run.taps - 1; tap-- > 0;) {
        const Floats earlier = load_floats(run.history[tap] + c);
        sum = hn::MulAdd(earlier, load_floats(run.weights[tap] + c), sum);
        hn::StoreU(later, kFloats, run.history[tap] + c);
        later = earlier;
      }
      hn::StoreU(sum, kFloats, run.signal[t] + c);
    }
  }
}

/// Columns of the state do not depend on each other, so lanes are columns, and a strip of two
/// vectors stays in the nearest cache for all tokens. One pass over it updates it for a token, and
/// reads it with that token's query and the next one's key.
template <bool kCorrects>
void run_strip(const LinearAttentionRun& run, size_t column, float* HWY_RESTRICT strip) {
  const size_t size = run.key_size;
  Floats known[2] = {hn::Zero(kFloats), hn::Zero(kFloats)};
  for (size_t row = 0; kCorrects && row < size; ++row) {
    const Floats key = hn::Set(kFloats, run.keys[0][row]);
    for (size_t half = 0; half < 2; ++half)
      known[half] =
          hn::MulAdd(load_floats(strip + (((2 * row) + half) * kLanes)), key, known[half]);
  }
  for (size_t t = 0; t < run.tokens; ++t) {
    const float* keys = run.keys[t];
    const float* queries = run.queries[t];
    const float* next_keys = run.keys[std::min(t + 1, run.tokens - 1)];
    const Floats decay = hn::Set(kFloats, *run.decays[t]);
    Floats lesson[2];
    Floats output[2];
    for (size_t half = 0; half < 2; ++half) {
      const Floats given = load_floats(run.values[t] + column + (half * kLanes));
      const Floats value = kCorrects ? hn::NegMulAdd(decay, known[half], given) : given;
      lesson[half] = hn::Mul(value, hn::Set(kFloats, *run.strengths[t]));
      known[half] = output[half] = hn::Zero(kFloats);
    }
    for (size_t row = 0; row < size; ++row) {
      for (size_t half = 0; half < 2; ++half) {
        float* at = strip + (((2 * row) + half) * kLanes);
        const Floats state =
            hn::MulAdd(hn::Set(kFloats, keys[row]), lesson[half], hn::Mul(load_floats(at), decay));
        hn::StoreU(state, kFloats, at);
        output[half] = hn::MulAdd(state, hn::Set(kFloats, queries[row]), output[half]);
        if constexpr (kCorrects)
          known[half] = hn::MulAdd(state, hn::Set(kFloats, next_keys[row]), known[half]);
      }
    }
    for (size_t half = 0; half < 2; ++half)
      hn::StoreU(output[half], kFloats, run.outputs[t] + column + (half * kLanes));
  }
}

inline void linear_attention(const LinearAttentionRun& run) {
  const auto strip = run.corrects ? run_strip<true> : run_strip<false>;
  for (size_t column = 0; column < run.value_size; column += 2 * kLanes)
    strip(run, column, run.state + (column * run.key_size));
}

}  // namespace reprise::native::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
