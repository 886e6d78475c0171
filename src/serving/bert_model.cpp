#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "engine/text_encoder.h"
#include "serving/pooling_model.h"

namespace reprise {
namespace {

Encoder::Pooling pooling_of(const Json& config) {
  std::string modes = string_in(member(config, "pooling_mode"));
  for (const auto& [key, is_on] : config.items()) {
    if (key.starts_with("pooling_mode_") && is_on == true) modes += key.substr(key.find("e_") + 2);
  }
  if (modes.empty() || modes == "mean" || modes == "mean_tokens") return Encoder::Pooling::kMean;
  if (modes == "cls" || modes == "cls_token") return Encoder::Pooling::kFirstToken;
  throw Error("the model pools by {}, and this server only by the mean or the first token",
              excerpt(modes));
}

class BertModel final : public PoolingModel {
 public:
  BertModel(const std::filesystem::path& path, const Json& settings, size_t threads)
      : encoder_(path, threads, pooling_of(settings)),
        vocabulary_(encoder_.file().texts("tokenizer.ggml.tokens").size()) {
    if (const size_t labels = encoder_.file().texts("bert.labels").size(); labels > 1)
      throw Error("the model has {} labels, and one that ranks has one", labels);
    if (const Json& length = member(settings, "max_seq_length"); length.is_number_unsigned())
      usual_tokens_ = std::clamp<size_t>(length, 8, Encoder::kMaxTokens);
  }

  size_t vocabulary() const override { return vocabulary_; }
  size_t max_tokens() const override { return Encoder::kMaxTokens; }
  size_t usual_tokens() const override { return usual_tokens_; }

  Encoder::Input tokenize(std::initializer_list<std::string_view> texts) const override {
    return encoder_.tokenize(texts);
  }

  std::vector<std::vector<float>> run(std::span<const Encoder::Input> inputs,
                                      const Caller& caller) override {
    return encoder_.run(inputs, [&] {
      if (caller.is_gone())
        throw RequestError(Fault::kClientGone, "", "the client closed its connection");
    });
  }

 private:
  TextEncoder encoder_;
  size_t vocabulary_;
  size_t usual_tokens_ = Encoder::kMaxTokens;
};

}  // namespace

std::unique_ptr<PoolingModel> make_bert(const std::filesystem::path& path, const Json& settings,
                                        size_t threads) {
  return std::make_unique<BertModel>(path, settings, threads);
}

}  // namespace reprise
