#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "base/tokens.h"
#include "model/gguf_file.h"

namespace reprise {

/// Runs a BERT or RoBERTa on the native kernels. One thread at a time may use it.
class Encoder {
 public:
  static constexpr size_t kMaxTokens = 512;

  /// What stands for a whole text.
  enum class Pooling : uint8_t { kMean, kFirstToken };

  struct Input {
    /// From 1 to `kMaxTokens`.
    Tokens tokens;
    /// In a pair, where the second text starts.
    size_t second = SIZE_MAX;
  };

  /// `file` is from `import_encoder`, and is not read afterwards. Throws Error.
  Encoder(const GgufFile& file, size_t threads, Pooling pooling = Pooling::kMean);
  Encoder(const Encoder&) = delete;
  Encoder& operator=(const Encoder&) = delete;
  ~Encoder();

  /// For each input, a classifier's logits or else an embedding, which have the same bits in any
  /// batch. The inputs have at most `kMaxTokens` in all.
  std::vector<std::vector<float>> run(std::span<const Input* const> inputs);
  /// How many of the first inputs a step takes.
  static size_t fitting(std::span<const Input* const> inputs);

 private:
  class Pass;
  std::unique_ptr<Pass> pass_;
};

}  // namespace reprise
