#pragma once

#include <filesystem>
#include <functional>
#include <mutex>
#include <string_view>
#include <vector>

#include "engine/encoder.h"
#include "model/tokenizer.h"

namespace reprise {

/// An encoder with its tokenizer. Safe to use from any thread.
class TextEncoder {
 public:
  /// `path` is from `import_encoder`. Throws Error.
  TextEncoder(const std::filesystem::path& path, size_t threads,
              Encoder::Pooling pooling = Encoder::Pooling::kMean);

  const GgufFile& file() const { return file_; }
  /// Tokenises one text or a pair, in valid UTF-8, with the model's special tokens around them.
  Encoder::Input tokenize(std::initializer_list<std::string_view> texts) const;

  /// Runs any number of inputs, in steps between which other callers have theirs. `before_step` may
  /// throw.
  std::vector<std::vector<float>> run(
      std::span<const Encoder::Input> inputs, const std::function<void()>& before_step = [] {});

 private:
  GgufFile file_;
  Tokenizer tokenizer_;
  std::mutex turn_mutex_;  // Held while waiting for `mutex_`, so that callers take turns.
  std::mutex mutex_;
  Encoder encoder_;
};

}  // namespace reprise
