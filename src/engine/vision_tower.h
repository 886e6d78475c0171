#pragma once

#include <llama-cpp.h>
#include <mtmd.h>

#include <cstddef>
#include <filesystem>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/prompt_image.h"
#include "model/gguf_file.h"
#include "model/pixels.h"

namespace reprise {

/// Turns pixels into a model's embeddings, through libmtmd. Failures throw Error.
class VisionTower {
 public:
  struct Options {
    size_t threads = 1;
    /// It runs on a GPU, if libllama has one.
    bool may_use_gpu = false;
    /// The bounds that images are scaled to, where a model takes any size. 0 leaves them its own.
    size_t min_tokens = 0;
    size_t max_tokens = 0;
  };

  /// Neither file is read afterwards.
  VisionTower(const GgufFile& projector, const GgufFile& model, const Options& options);

  /// Differs wherever the same weights and pixels could give other embeddings.
  const std::string& fingerprint() const { return fingerprint_; }
  /// "CPU", or the GPU's name.
  const std::string& device() const { return device_; }
  size_t weight_bytes() const { return weight_bytes_; }
  /// A bound on the tokens that have to be in one step, which is 0 if tiles are causal.
  size_t longest_uncut() const;
  /// Whether an engine needs `EngineInfo::takes_any_image` for it.
  bool needs_any_image() const;

  /// Any thread may ask.
  ImageLayout layout(ImageSize size) const;
  /// As `ImageEmbeddings::rows`. Each tile is encoded alone, so its bits depend on no other image.
  /// Gives nothing once `is_wanted`, which is asked before each tile, says no. For one thread at a
  /// time.
  std::optional<std::vector<float>> encode(ImageSize size, std::span<const uint8_t> rgb,
                                           const std::function<bool()>& is_wanted);

 private:
  /// Without pixels, the chunks have only their sizes.
  mtmd::input_chunks_ptr split(ImageSize size, const uint8_t* rgb) const;

  llama_model_ptr
      shell_;  // The model without its weights, for its vocabulary and its kind of RoPE.
  mtmd::context_ptr context_;
  size_t hidden_size_ = 0;
  size_t weight_bytes_ = 0;
  std::string device_ = "CPU";
  std::string fingerprint_;
};

}  // namespace reprise
