#pragma once

#include <ggml-cpp.h>

#include <cstddef>
#include <cstdint>
#include <future>
#include <span>
#include <vector>

namespace reprise::llama {

/// The buffers that libllama saves state to and loads it from. They take turns, so that the copier
/// empties or fills one while libllama uses another.
class Staging {
 public:
  class Buffer {
   public:
    explicit Buffer(ggml_backend_buffer_type_t type) : type_(type) {}

    /// The buffer's first bytes. What it held is lost if it has to grow. Throws Error if it cannot.
    std::span<uint8_t> first(size_t bytes);
    void wait() const;

    /// The copy that reads or writes it.
    std::shared_future<void> copy;

   private:
    ggml_backend_buffer_type_t type_;
    ggml_backend_buffer_ptr memory_;
  };

  /// `type` is a kind of main memory. None is allocated before it is used.
  Staging(ggml_backend_buffer_type_t type, size_t buffers);

  /// Allocates and touches so much of each buffer now.
  void reserve(size_t bytes);
  /// The buffer that was used longest ago, once its copy has ended.
  Buffer& next();

 private:
  std::vector<Buffer> buffers_;
  size_t turn_ = 0;
};

}  // namespace reprise::llama
