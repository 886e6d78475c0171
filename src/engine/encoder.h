#pragma once

#include <cstddef>
#include <memory>
#include <vector>

#include "base/tokens.h"
#include "model/gguf_file.h"

namespace reprise {

/// Runs a BERT or RoBERTa on the native kernels. One thread at a time may use it.
class Encoder {
 public:
  static constexpr size_t kMaxTokens = 512;

  /// `file` is from `import_encoder`, and is not read afterwards. Throws Error.
  Encoder(const GgufFile& file, size_t threads);
  Encoder(const Encoder&) = delete;
  Encoder& operator=(const Encoder&) = delete;
  ~Encoder();

  /// A classifier's logits, or else the mean of the tokens' last states. Takes 1 to `kMaxTokens`.
  std::vector<float> run(TokenSpan tokens);

 private:
  class Pass;
  std::unique_ptr<Pass> pass_;
};

}  // namespace reprise
