#include "engine/native/stored_head.h"

#include <hwy/base.h>

#include <algorithm>

namespace reprise::native {
namespace {

float from_f16(uint16_t bits) {
  return hwy::F32FromF16(hwy::BitCastScalar<hwy::float16_t>(bits));
}

}  // namespace

StoredHead::StoredHead(const KvGroup& layout, const PagePlace& place, size_t layer, size_t kv_head,
                       Part part)
    : type_(layout.type),
      is_rotated_(type_ == GGML_TYPE_Q8_0 && (part == Part::kKey || layout.is_latent)),
      size_(layout.head_size),
      column_(place.position % kPageTokens),
      part_(head_pages(layout, place.pages, layer, kv_head).at(place.position)) {
  const bool is_paired = type_ != GGML_TYPE_F16;
  if (part == Part::kKey || layout.is_latent) {
    first_ = is_paired ? 2 * column_ : column_;
    odd_step_ = is_paired ? 1 : kPageTokens;
    pair_step_ = 2 * kPageTokens;
  } else {
    part_ += part_bytes(type_, size_);
    first_ = is_paired ? (column_ / 2 * 2 * size_) + (column_ % 2) : column_ * size_;
    odd_step_ = is_paired ? 2 : 1;
    pair_step_ = 2 * odd_step_;
  }
}

template <class Number, class Body>
void StoredHead::for_each(const Body& body) const {
  Number* pair = reinterpret_cast<Number*>(part_) + first_;
  for (size_t i = 0, at = 0; i < size_; i += 2, at += pair_step_) {
    body(i, pair[at]);
    body(i + 1, pair[at + odd_step_]);
  }
}

float& StoredHead::scale() const {
  return reinterpret_cast<float*>(part_ + scales_offset(type_, size_))[column_];
}

void StoredHead::write(const float* numbers, const Kernels& kernels) const {
  if (type_ == GGML_TYPE_Q8_0) {
    float turned[kMaxHeadSize];
    std::copy_n(numbers, size_, turned);
    if (is_rotated_) kernels.hadamard(turned, size_);
    int8_t bytes[kMaxHeadSize];
    scale() = kernels.to_i8(turned, size_, bytes);
    for_each<int8_t>([&](size_t i, int8_t& number) { number = bytes[i]; });
    return;
  }
  uint16_t bits[kMaxHeadSize];
  if (type_ == GGML_TYPE_F16) {
    kernels.to_f16(numbers, size_, bits);
  } else {
    scale() = kernels.to_i16(numbers, size_, reinterpret_cast<int16_t*>(bits));
  }
  for_each<uint16_t>([&](size_t i, uint16_t& number) { number = bits[i]; });
}

void StoredHead::read(float* numbers, const Kernels& kernels) const {
  if (type_ == GGML_TYPE_F16) {
    for_each<uint16_t>([&](size_t i, uint16_t number) { numbers[i] = from_f16(number); });
  } else if (type_ == GGML_TYPE_I16) {
    for_each<int16_t>([&](size_t i, float number) { numbers[i] = number * scale(); });
  } else {
    for_each<int8_t>([&](size_t i, float number) { numbers[i] = number * scale(); });
  }
  if (is_rotated_) kernels.hadamard(numbers, size_);
}

template <class Number>
void StoredHead::copy_numbers(const StoredHead& source) const {
  const Number* from = reinterpret_cast<Number*>(source.part_) + source.first_;
  for_each<Number>(
      [&](size_t i, Number& number) { number = from[(i / 2 * pair_step_) + (i % 2 * odd_step_)]; });
}

void StoredHead::copy_from(const StoredHead& source) const {
  type_ == GGML_TYPE_Q8_0 ? copy_numbers<int8_t>(source) : copy_numbers<uint16_t>(source);
  if (type_ != GGML_TYPE_F16) scale() = source.scale();
}

}  // namespace reprise::native
