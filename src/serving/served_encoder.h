#pragma once

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "base/text_cache.h"
#include "chat/request.h"
#include "serving/pooling_model.h"

namespace reprise {

/// A model that embeds texts or ranks them. Safe to use from any thread.
class ServedEncoder {
 public:
  static constexpr size_t kCacheBytes = size_t{128} << 20U;

  struct Results {
    /// For each text: an embedding, which is not normalised, or a ranker's one logit.
    std::vector<std::vector<float>> values;
    size_t tokens = 0;
    size_t cached_tokens = 0;
  };

  ServedEncoder(std::string name, std::unique_ptr<PoolingModel> model)
      : name_(std::move(name)), model_(std::move(model)) {}

  const std::string& name() const { return name_; }

  /// A text that the namespace has sent lately is not computed again. Throws RequestError.
  Results run(const EncodeRequest& request, const PoolingModel::Caller& caller);

 private:
  /// The inputs whose mean stands for one text. As a rule, that is one.
  std::vector<Encoder::Input> tokenize(const EncodeRequest& request, size_t index) const;
  Encoder::Input tokenize_text(const EncodeRequest& request, const std::string& text,
                               const std::string& field) const;
  std::vector<Encoder::Input> tokenize_ids(const Tokens& ids, const std::string& field) const;

  std::string name_;
  std::unique_ptr<PoolingModel> model_;
  Tokens frame_ = model_->tokenize({""}).tokens;  // The special tokens around any text.
  TextCache<float> cache_{kCacheBytes};  // Each result is followed by its number of tokens.
};

}  // namespace reprise
