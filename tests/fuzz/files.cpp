// The targets that read files.
#include <fstream>
#include <stdexcept>
#include <thread>

#include "base/json.h"
#include "cache/disk/tier.h"
#include "cache/restore.h"
#include "engine/native/native_engine.h"
#include "fuzz/targets.h"
#include "model/import/import.h"
#include "model/model.h"
#include "support/fake_state.h"

namespace reprise::fuzz {
namespace {

namespace fs = std::filesystem;

void restore_and_store(const fs::path& folder) {
  const Geometry geometry{testing::kShape, testing::kCheckpoints};
  disk::Tier tier({folder, 1 << 20, geometry}, [] {});
  PrefixCache cache(geometry, 40, true, {&tier});
  for (const Tokens& tokens : {Tokens{1, 2, 3, 4, 5, 6, 7, 8, 9}, Tokens{1, 2, 3, 4, 5, 0}}) {
    for (Restore restore(cache, tier, {tokens}); !restore.advance();) std::this_thread::yield();
    const Tokens prefix(tokens.data(), tokens.data() + cache.match({tokens}).tokens);
    if (!testing::Writer(cache, prefix).intact()) throw std::logic_error("a page was misread");
    testing::store(cache, tokens);
  }
  tier.flush();
}

// Each four bytes name a file and a place in it, and give that byte a value. SQLite fills its pages
// from the end, so places count back from there.
void run_disk(std::string_view input) {
  static const TemporaryFolder sound;
  if (fs::is_empty(sound.path())) restore_and_store(sound.path());
  const TemporaryFolder folder;
  fs::copy(sound.path(), folder.path(), fs::copy_options::recursive);
  std::vector<fs::path> files;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(folder.path())) {
    if (entry.is_regular_file() && entry.file_size() > 0) files.push_back(entry);
  }
  std::ranges::sort(files, std::greater());  // The index is first, and gets most changes.
  for (; input.size() >= 4; input.remove_prefix(4)) {
    const auto byte = [&](size_t i) -> size_t { return static_cast<uint8_t>(input[i]); };
    const fs::path& path = files[byte(0) < files.size() ? byte(0) : 0];
    const size_t place = ((4096 * byte(1)) + 4096 + 63 - byte(2)) % fs::file_size(path);
    std::fstream(path, std::ios::in | std::ios::out | std::ios::binary)
        .seekp(static_cast<std::streamoff>(place))
        .put(input[3]);
  }
  restore_and_store(folder.path());
}

constexpr size_t kTensorBytes = size_t{2} * 32 * 32;

void run_import(std::string_view input) {
  const Json files = parse_json(input);
  const TemporaryFolder folder;
  for (const char* name :
       {"config.json", "tokenizer.json", "tokenizer_config.json", "generation_config.json"})
    std::ofstream(folder.path() / name) << dump_json(member(files, name));
  const std::string header = dump_json(member(files, "tensors"));
  const uint64_t size = header.size();
  std::ofstream(folder.path() / "model.safetensors")
          .write(reinterpret_cast<const char*>(&size), sizeof size)
      << header << std::string(kTensorBytes, '\0');
  imported_footprint(folder.path(), "", GGML_TYPE_F16);
  const Model model(
      import_model(folder.path(), "m", size % 2 == 0 ? "" : "Q4_0", folder.path() / "models"));
  native::make_engine(model.file, 1);
}

}  // namespace

Target disk() {
  return {run_disk, {"abcd"}};
}

Target imports() {
  Json files = parse_json(
      R"({"config.json": {"model_type": "llama", "hidden_size": 32, "intermediate_size": 32, "head_dim": 16,
      "num_hidden_layers": 1, "num_attention_heads": 2, "num_key_value_heads": 2, "vocab_size": 32, "max_position_embeddings": 64,
      "rms_norm_eps": 1e-5, "bos_token_id": 0, "eos_token_id": [0, 1], "sliding_window": null, "tie_word_embeddings": true,
      "rope_theta": 10000, "rope_scaling": {"rope_type": "llama3", "factor": 8, "low_freq_factor": 1, "high_freq_factor": 4,
      "original_max_position_embeddings": 32}},
    "tokenizer.json": {"model": {"byte_fallback": false, "vocab": {"a": 2, "b": 3, "ab": 4, "\u010a": 5}, "merges": [["a", "b"]]},
      "pre_tokenizer": {"type": "ByteLevel"}, "added_tokens": [{"id": 0, "content": "<s>", "special": true}, {"id": 1, "content": "</s>"}],
      "post_processor": {"type": "TemplateProcessing", "single": [{"SpecialToken": {}}]}},
    "tokenizer_config.json": {"eos_token": "</s>", "chat_template": "{{ messages[0].content }}"},
    "generation_config.json": {"temperature": 0.5, "top_k": 2}, "tensors": {}})");
  for (const std::string name :
       {"embed_tokens", "norm", "layers.0.input_layernorm", "layers.0.post_attention_layernorm",
        "layers.0.self_attn.q_proj", "layers.0.self_attn.k_proj", "layers.0.self_attn.v_proj",
        "layers.0.self_attn.o_proj", "layers.0.mlp.gate_proj", "layers.0.mlp.up_proj",
        "layers.0.mlp.down_proj"}) {
    const bool is_norm = name.ends_with("norm");
    files["tensors"]["model." + name + ".weight"] = {
        {"dtype", "F16"},
        {"shape", Json::array_t(is_norm ? 1 : 2, 32)},
        {"data_offsets", {0, kTensorBytes / (is_norm ? 32 : 1)}}};
  }
  return {run_import, {dump_json(files)}};
}

}  // namespace reprise::fuzz
