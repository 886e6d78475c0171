// Small GGUF models with random weights. Their replies are noise, but their caches are real.
#pragma once

#include <ggml.h>

#include <array>
#include <cstddef>
#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "base/files.h"
#include "base/tokens.h"

namespace reprise::testing {

/// A byte is its own token. These come after the bytes.
constexpr Token kStartTurn = 256;
constexpr Token kEndTurn = 257;
constexpr Token kResponseTag = 258;
constexpr size_t kTinyVocabulary = 260;

/// Those of `TinyModel` that the native engine runs.
constexpr std::array kNativeArchitectures = {
    "llama",         "qwen2",          "qwen3",     "qwen3moe", "qwen35",    "qwen35moe",
    "granite",       "granitemoe",     "lfm2",      "lfm2moe",  "mistral3",  "gemma3",
    "gemma4",        "gemma4e",        "gemma4moe", "gpt-oss",  "qwen3next", "qwen4exp",
    "granitehybrid", "nemotron_h_moe", "deepseek2"};

inline std::string test_name_of(std::string architecture) {
  std::erase(architecture, '-');
  return architecture;
}

struct TinyModel {
  /// Dense: llama, qwen2, qwen3, granite, mistral3. Sliding-window: gemma3, gemma4, and gemma4e
  /// for its E sizes. Hybrid: lfm2, qwen35, granitehybrid. With experts: qwen3moe, granitemoe,
  /// lfm2moe, qwen35moe, qwen3next, qwen4exp, nemotron_h_moe, deepseek2, gemma4moe, gpt-oss.
  /// Recurrent: mamba.
  std::string architecture = "llama";
  ggml_type type = GGML_TYPE_F16;
  /// Rounded up to whole repeats of the architecture's pattern of layers.
  size_t layers = 2;
  size_t hidden_size = 64;
  size_t intermediate_size = 2 * hidden_size;
  size_t heads = 4;
  size_t kv_heads = 2;
  size_t head_size = 32;
  size_t context = 16384;
  size_t window = 512;
  size_t experts = 8;
  size_t active_experts = 3;
  /// Matrices that read the same input are one tensor, where converters have a name for that.
  bool fuses = false;
  /// A Qwen hybrid has a multi-token prediction head.
  bool has_draft_head = false;
  /// How many positions a token of qwen4exp chooses.
  size_t sparse_budget = 32;
  /// The output matrix is the embedding.
  bool is_tied = false;
  /// Filled up to this size with unused tokens.
  size_t least_vocabulary = 0;
  /// Further ones, after the usual vocabulary.
  std::vector<std::string> control_tokens;
  /// If set, a llama has LongRoPE. Its short factors change nothing, and its long ones do.
  size_t original_context = 0;
  /// Its makers' advice, by the names under `general.sampling`.
  std::map<std::string, double> sampling;
  /// Further settings, by the names under the architecture's.
  std::map<std::string, double> settings;
  /// A tensor to leave out.
  std::string lacks;

  bool has_experts() const {
    return architecture.ends_with("moe") || architecture == "gpt-oss" ||
           architecture == "qwen3next" || architecture == "qwen4exp" || architecture == "deepseek2";
  }
  void write(const std::filesystem::path& path) const;
};

/// A model's file, removed with this object.
class TinyFile {
 public:
  explicit TinyFile(const TinyModel& model = {}) { model.write(path()); }

  std::filesystem::path path() const { return folder_.path() / "tiny.gguf"; }

 private:
  TemporaryFolder folder_;
};

/// Byte tokens, the same for the same seed.
Tokens random_tokens(size_t count, size_t seed);

}  // namespace reprise::testing
