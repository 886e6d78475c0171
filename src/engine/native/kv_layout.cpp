#include "engine/native/kv_layout.h"

#include "base/error.h"

namespace reprise::native {
namespace {

void need_multiple(const char* what, size_t size, size_t unit) {
  if (size % unit != 0)
    throw Error("unsupported shape: {} is {}, and must be a multiple of {}", what, size, unit);
}

void check_shape(const arch::ModelSpec& spec) {
  constexpr size_t kPanel = 2 * kMaxLanes;
  need_multiple("the width", spec.width, spec.experts.count > 0 ? kPanel : kMaxLanes);
  need_multiple("the feed-forward's width", spec.inner_width, kMaxLanes);
  need_multiple("the size of a head", spec.attention.head_size, kMaxLanes);
  need_multiple("an expert's width", spec.experts.width, kPanel);
  need_multiple("the shared expert's width", spec.experts.shared_width, kMaxLanes);
  need_multiple("the size of a recurrent key", spec.delta_rule.key_size, kMaxLanes);
  need_multiple("the size of a recurrent value", spec.delta_rule.value_size, kPanel);
  if (spec.attention.head_size > kMaxHeadSize)
    throw Error("unsupported shape: a head is larger than {}", kMaxHeadSize);
  if (spec.count(arch::Mixer::kAttention) == 0) throw Error("unsupported shape: no layer attends");
}

}  // namespace

KvLayout KvLayout::of(const arch::ModelSpec& spec, ggml_type type) {
  check_shape(spec);
  const arch::AttentionSpec& attention = spec.attention;
  if (type == GGML_TYPE_Q8_0 && attention.head_size % kBlockColumns != 0) {
    throw Error("--kv-type {} needs a head size that is a multiple of {}, and this model has {}",
                ggml_type_name(type), kBlockColumns, attention.head_size);
  }
  return {spec.count(arch::Mixer::kAttention), attention.heads, attention.kv_heads,
          attention.head_size, type};
}

}  // namespace reprise::native
