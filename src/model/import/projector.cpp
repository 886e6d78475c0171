#include "model/import/projector.h"

#include <array>
#include <utility>

#include "base/error.h"
#include "model/import/not_importable.h"
#include "model/import/safetensors.h"
#include "model/import/whole_number.h"

namespace reprise {
namespace {

constexpr std::string_view kTextModel = "model.text_model.";

std::string tower_tensor_name(std::string name) {
  for (const auto& [from, to] : std::initializer_list<std::pair<std::string_view, const char*>>{
           {"model.connector.modality_projection.proj", "mm.model.fc"},
           {"model.vision_model.", "v."},
           {"embeddings.patch_embedding", "patch_embd"},
           {"embeddings.position_embedding", "position_embd"},
           {"post_layernorm", "post_ln"},
           {"encoder.layers.", "blk."},
           {"self_attn.", "attn_"},
           {"_proj.", "."},
           {"layer_norm", "ln"},
           {"mlp.fc1", "ffn_up"},
           {"mlp.fc2", "ffn_down"}}) {
    if (const size_t at = name.find(from); at != std::string::npos)
      name.replace(at, from.size(), to);
  }
  return name;
}

void describe_tower(const Json& config, const Json& preprocessor, GgufWriter& writer) {
  const Json& vision = config.at("vision_config");
  if (member_or<std::string>(vision, "hidden_act", "gelu_pytorch_tanh") != "gelu_pytorch_tanh")
    throw not_importable("a vision tower with the activation {}", dump_json(vision["hidden_act"]));
  writer.set_text("general.architecture", "clip");
  writer.set_text("clip.projector_type", "idefics3");
  writer.set_flag("clip.has_vision_encoder", true);
  writer.set_flag("clip.use_gelu", true);
  // A configuration may leave out what equals transformers' defaults.
  for (const auto& [from, to, usual] : {std::tuple{"hidden_size", "embedding_length", 1152U},
                                        {"intermediate_size", "feed_forward_length", 3072U},
                                        {"num_hidden_layers", "block_count", 12U},
                                        {"num_attention_heads", "attention.head_count", 16U},
                                        {"image_size", "image_size", 224U},
                                        {"patch_size", "patch_size", 32U}})
    writer.set_count(fmt::format("clip.vision.{}", to), whole_member(vision, from, usual));
  writer.set_float("clip.vision.attention.layer_norm_epsilon",
                   member_or(vision, "layer_norm_eps", 1e-6));
  writer.set_count("clip.vision.projection_dim",
                   whole_member(text_config(config), "hidden_size", 0));
  writer.set_count("clip.vision.projector.scale_factor", whole_member(config, "scale_factor", 2));
  writer.set_count("clip.vision.preproc_image_size",
                   whole_member(preprocessor.at("size"), "longest_edge", 0));
  for (const char* key : {"image_mean", "image_std"}) {
    const auto values = preprocessor.at(key).get<std::array<float, 3>>();
    gguf_set_arr_data(writer.metadata(), fmt::format("clip.vision.{}", key).c_str(),
                      GGUF_TYPE_FLOAT32, values.data(), values.size());
  }
}

}  // namespace

bool has_vision_tower(const Json& config) {
  return member(config, "model_type") == "idefics3" || member(config, "model_type") == "smolvlm";
}

Json text_config(const Json& config) {
  return has_vision_tower(config) ? config.at("text_config") : config;
}

std::optional<std::string> text_tensor_name(const std::string& name) {
  if (name.starts_with("model.vision_model.") || name.starts_with("model.connector."))
    return std::nullopt;
  return name.starts_with(kTextModel) ? "model." + name.substr(kTextModel.size()) : name;
}

void add_projector(const std::filesystem::path& folder, std::span<const StableFile> weights,
                   GgufWriter& writer) {
  describe_tower(read_json_file(folder / "config.json"), read_json_file(folder / kPreprocessorFile),
                 writer);
  for (const StableFile& file : weights) {
    for (const auto& [name, tensor] : read_safetensors(file)) {
      if (text_tensor_name(name)) continue;
      const std::string own = tower_tensor_name(name);
      const auto rows = [tensor](size_t row, float* out) { tensor.read_row(row, out); };
      if (own == "v.patch_embd.weight") {
        writer.add_kernels(own, GGML_TYPE_F32, tensor.rows / 3 / tensor.columns, tensor.columns,
                           rows);
      } else {
        // What is added to activations has to be F32.
        const bool is_added = tensor.rows == 1 || own == "v.position_embd.weight";
        writer.add_tensor(own, is_added ? GGML_TYPE_F32 : tensor.type, tensor.rows, tensor.columns,
                          rows);
      }
    }
  }
}

}  // namespace reprise
