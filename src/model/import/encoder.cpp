#include "model/import/encoder.h"

#include <map>

#include "base/error.h"
#include "base/json.h"
#include "base/text.h"
#include "model/import/safetensors.h"
#include "model/import/vocabulary.h"
#include "model/import/whole_number.h"

namespace reprise {
namespace {

// One table of what is added to a token at each position, where all are of the first type.
void add_positions(const TensorView& positions, const TensorView& types, size_t first,
                   GgufWriter& writer) {
  if (positions.rows <= first || types.columns != positions.columns)
    throw Error("the model's embeddings are missing or misshapen");
  writer.add_tensor("positions", GGML_TYPE_F32, positions.rows - first, positions.columns,
                    [=](size_t row, float* out) {
                      std::vector<float> type(types.columns);
                      types.read_row(0, type.data());
                      positions.read_row(first + row, out);
                      for (const float value : type) *out++ += value;
                    });
}

// What is added to that for a token of either type.
void add_types(const TensorView& types, GgufWriter& writer) {
  if (types.rows != 2) throw Error("the model's embeddings are missing or misshapen");
  writer.add_tensor("types", GGML_TYPE_F32, 2, types.columns, [=](size_t row, float* out) {
    std::vector<float> first(types.columns);
    types.read_row(0, first.data());
    types.read_row(row, out);
    for (const float value : first) *out++ -= value;
  });
}

// A classifier's tensors go by RoBERTa's names.
std::string plain_name(std::string name, bool ranks) {
  if (name.starts_with("roberta.") || name.starts_with("bert.")) name.erase(0, name.find('.') + 1);
  if (ranks && name.starts_with("classifier.")) name.insert(name.find('.'), ".out_proj");
  if (ranks && name.starts_with("pooler.")) name.replace(0, name.find('.'), "classifier");
  return name;
}

}  // namespace

void add_encoder(const std::filesystem::path& folder, const StableFile& weights,
                 GgufWriter& writer) {
  const Json config = read_json_file(folder / "config.json");
  const auto kind = config.at("architectures").at(0).get<std::string>();
  const bool is_roberta = kind == "RobertaForSequenceClassification";
  const bool ranks = kind == "BertForSequenceClassification";
  if ((kind != "BertModel" && !is_roberta && !ranks) || config.at("hidden_act") != "gelu") {
    throw Error(
        "{} is a {}; give a BertModel, BertForSequenceClassification or "
        "RobertaForSequenceClassification with GELU",
        folder.string(), excerpt(kind));
  }
  writer.set_text("general.architecture", "bert");
  for (const std::string key :
       {"hidden_size", "intermediate_size", "num_attention_heads", "num_hidden_layers"})
    writer.set_count("bert." + key, config.at(key));
  writer.set_float("bert.layer_norm_eps", config.at("layer_norm_eps"));
  if (is_roberta || ranks) {
    std::vector<std::string> labels;
    for (const Json& names = config.at("id2label"); labels.size() < names.size();)
      labels.push_back(lowercase(names.at(std::to_string(labels.size())).get<std::string>()));
    writer.set_texts("bert.labels", labels);
  }
  if (is_roberta) {
    add_vocabulary(folder, config, nullptr, writer);
  } else {
    add_word_pieces(folder, config, writer);
  }

  std::map<std::string, TensorView> tables;
  for (auto [name, tensor] : read_safetensors(weights)) {
    name = plain_name(name, ranks);
    if (name.ends_with("position_embeddings.weight") || name.ends_with("type_embeddings.weight")) {
      tables[name] = tensor;
    } else if (!name.starts_with("pooler.")) {
      const bool has_blocks = std::cmp_equal(tensor.columns % ggml_blck_size(GGML_TYPE_Q8_0), 0);
      writer.add_tensor(name, tensor.rows > 1 && has_blocks ? GGML_TYPE_Q8_0 : GGML_TYPE_F32,
                        tensor.rows, tensor.columns,
                        [tensor](size_t row, float* out) { tensor.read_row(row, out); });
    }
  }
  if (ranks) add_types(tables["embeddings.token_type_embeddings.weight"], writer);
  // RoBERTa's positions start after its padding token.
  add_positions(tables["embeddings.position_embeddings.weight"],
                tables["embeddings.token_type_embeddings.weight"],
                is_roberta ? whole_number(config.at("pad_token_id"), "pad_token_id") + 1 : 0,
                writer);
}

}  // namespace reprise
