#include "engine/llama/staging.h"

#include <algorithm>

#include "base/error.h"
#include "base/size.h"

namespace reprise::llama {

std::span<uint8_t> Staging::Buffer::first(size_t bytes) {
  if (!memory_ || ggml_backend_buffer_get_size(memory_.get()) < bytes) {
    memory_.reset();
    memory_.reset(ggml_backend_buft_alloc_buffer(type_, bytes));
    if (!memory_) throw Error("cannot allocate {} to copy state through", format_size(bytes));
  }
  return {static_cast<uint8_t*>(ggml_backend_buffer_get_base(memory_.get())), bytes};
}

void Staging::Buffer::wait() const {
  if (copy.valid()) copy.wait();
}

Staging::Staging(ggml_backend_buffer_type_t type, size_t buffers) {
  buffers_.reserve(buffers);
  while (buffers_.size() < buffers) buffers_.emplace_back(type);
}

void Staging::reserve(size_t bytes) {
  for (Buffer& buffer : buffers_) std::ranges::fill(buffer.first(bytes), 0);
}

Staging::Buffer& Staging::next() {
  Buffer& buffer = buffers_[turn_++ % buffers_.size()];
  buffer.wait();
  return buffer;
}

}  // namespace reprise::llama
