#include "protocol/embeddings.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/digest.h"

namespace reprise::embeddings {
namespace {

constexpr size_t kMaxTexts = 2048;
constexpr size_t kMaxIds = size_t{1} << 15U;

// `truncate_prompt_tokens` is vLLM's, where -1 is the model's limit.
EncodeRequest read_common(const Field& body) {
  const Field limit = body["truncate_prompt_tokens"];
  if (limit && limit.json() != -1) limit.refuse("can only be -1", Fault::kUnsupported);
  return {.truncates = body["truncate"].flag() || limit,
          .cache_salt = body["cache_salt"].text_or_empty()};
}

}  // namespace

EncodeRequest read_request(const Field& body) {
  EncodeRequest request = read_common(body);
  const auto add = [&](const Field& text) {
    if (!text.json().is_array()) {
      request.texts.emplace_back(text.text());
      return;
    }
    Tokens ids;
    for (const Field& id : text.items(kMaxIds))
      ids.push_back(static_cast<Token>(id.integer(0, INT32_MAX)));
    request.texts.emplace_back(std::move(ids));
  };
  const Field input = body["input"];
  if (!input.json().is_array() || (input.size() > 0 && input.at(0).json().is_number())) {
    add(input);
  } else if (input.size() == 0) {
    input.refuse("must have at least one text");
  } else {
    for (const Field& text : input.items(kMaxTexts)) add(text);
  }
  if (const Field format = body["encoding_format"];
      format && format.text() != "float" && format.text() != "base64")
    format.expected("float or base64");
  if (const Field dimensions = body["dimensions"]) dimensions.count(1);
  return request;
}

Json write_reply(const Field& body, std::span<std::vector<float>> embeddings) {
  const Field dimensions = body["dimensions"];
  Json data = Json::array();
  for (std::vector<float>& values : embeddings) {
    if (dimensions) values.resize(dimensions.count(1, std::ssize(values)));
    const float length =
        std::sqrt(std::inner_product(values.begin(), values.end(), values.begin(), 0.0F));
    for (float& value : values) value = length > 0 ? value / length : 0;
    data.push_back(
        {{"object", "embedding"},
         {"index", data.size()},
         {"embedding", body["encoding_format"].json() == "base64"
                           ? Json(base64(std::as_bytes(std::span(values))))
                           : verbatim_json(fmt::format("[{}]", fmt::join(values, ",")))}});
  }
  return {{"object", "list"}, {"data", std::move(data)}};
}

EncodeRequest read_rerank_request(const Field& body) {
  EncodeRequest request = read_common(body);
  request.query = body["query"].text();
  if (!body["documents"]) body["documents"].expected("an array");
  for (const Field& document : body["documents"].items(kMaxTexts))
    request.texts.emplace_back((document.json().is_object() ? document["text"] : document).text());
  if (const Field most = body["top_n"]) most.count();
  body["return_documents"].flag();
  return request;
}

Json write_rerank_reply(const Field& body, const EncodeRequest& request,
                        std::span<const std::vector<float>> logits) {
  std::vector<size_t> order(logits.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](size_t index) { return logits[index][0]; });
  if (const Field most = body["top_n"]; most && most.count() > 0)
    order.resize(std::min(order.size(), most.count()));
  Json results = Json::array();
  for (const size_t index : order) {
    Json& result = results.emplace_back(
        Json{{"index", index}, {"relevance_score", 1 / (1 + std::exp(-double{logits[index][0]}))}});
    if (body["return_documents"].flag())
      result["document"] = {{"text", std::get<std::string>(request.texts[index])}};
  }
  return {{"object", "list"}, {"results", std::move(results)}};
}

}  // namespace reprise::embeddings
