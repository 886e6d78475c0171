#pragma once

#include <condition_variable>
#include <filesystem>
#include <functional>
#include <list>
#include <mutex>
#include <string_view>
#include <variant>
#include <vector>

#include "engine/encoder.h"
#include "model/tokenizer.h"
#include "model/word_pieces.h"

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

  /// Runs any number of inputs, in steps that it shares equally with other callers. `before_step`
  /// may throw.
  std::vector<std::vector<float>> run(
      std::span<const Encoder::Input> inputs, const std::function<void()>& before_step = [] {});

 private:
  struct Call {
    std::span<const Encoder::Input> inputs;
    std::vector<std::vector<float>> results;
  };

  /// Runs one step for all calls, and has `lock` released meanwhile.
  void step(std::unique_lock<std::mutex>& lock);

  GgufFile file_;
  std::variant<WordPieces, Tokenizer> tokenizer_;
  Token start_;
  Token end_;
  std::mutex mutex_;
  std::condition_variable stepped_;
  std::list<Call*> calls_;
  bool is_stepping_ = false;
  Encoder encoder_;
};

}  // namespace reprise
