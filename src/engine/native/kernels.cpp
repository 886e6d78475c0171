#include "engine/native/kernels.h"

#include <map>

// Left out: targets that would add nothing to these kernels, and those whose vectors have no fixed
// size. CPUs that have the latter run NEON.
#define HWY_DISABLED_TARGETS                                                                \
  (HWY_SSSE3 | HWY_SSE4 | HWY_AVX3_ZEN4 | HWY_AVX3_SPR | HWY_AVX10_2 | HWY_SVE | HWY_SVE2 | \
   HWY_SVE_256 | HWY_SVE2_128 | HWY_SCALAR)
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engine/native/kernels.cpp"
#include <hwy/foreach_target.h>  // Compiles this file again for each target.
#include <hwy/highway.h>

#include "engine/native/attention-inl.h"
#include "engine/native/multiply-inl.h"
#include "engine/native/page_reading-inl.h"
#include "engine/native/recurrence-inl.h"
#include "engine/native/vector-inl.h"

namespace reprise::native::HWY_NAMESPACE {

const Kernels kKernels = {
    .name = hwy::TargetName(HWY_TARGET),
    .panel_rows = kPanelRows,
    .q8_flip = kQ8Offset,
    // x86 multiplies twice as many 16-bit integers as floats at once. NEON does not.
    .kv_type = HWY_ARCH_X86 ? GGML_TYPE_I16 : GGML_TYPE_F16,
    .multiply = multiply,
    .quantize = quantize,
    .rms_norm = rms_norm,
    .glu = glu,
    .sigmoid_gate = sigmoid_gate,
    .gelu = gelu,
    .tanh = tanh,
    .to_f16 = to_f16,
    .to_i16 = to_i16,
    .to_i8 = to_i8,
    .hadamard = hadamard,
    .attend = attend,
    .add_attention_mass = add_attention_mass,
    .keys_as_values = keys_as_values,
    .score_blocks = score_blocks,
    .merge = merge,
    .convolve = convolve,
    .linear_attention = linear_attention,
};

}  // namespace reprise::native::HWY_NAMESPACE

#if HWY_ONCE
namespace reprise::native {

std::vector<const Kernels*> supported_kernels() {
  // Highway gives the better targets the lower bits.
  std::map<int64_t, const Kernels*> compiled;
#define REPRISE_ADD_TARGET(TARGET, NAMESPACE) compiled[TARGET] = &NAMESPACE::kKernels;
  HWY_VISIT_TARGETS(REPRISE_ADD_TARGET)
  std::vector<const Kernels*> supported;
  for (const auto& [target, kernels] : compiled) {
    if ((hwy::SupportedTargets() & target) != 0) supported.push_back(kernels);
  }
  return supported;
}

}  // namespace reprise::native
#endif
