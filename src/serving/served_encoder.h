#pragma once

#include <functional>
#include <string>
#include <vector>

#include "base/text_cache.h"
#include "chat/request.h"
#include "engine/text_encoder.h"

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

  /// `pooling` is from `ModelSource::pooling`. Throws Error.
  ServedEncoder(std::string name, const std::filesystem::path& path, const Json& pooling,
                size_t threads);

  const std::string& name() const { return name_; }
  bool ranks() const { return labels_ > 0; }

  /// A text that the namespace has sent lately is not computed again. Throws RequestError.
  Results run(const EncodeRequest& request, const std::string& cache_namespace,
              const std::function<bool()>& client_gone);

 private:
  Encoder::Input tokenize(const EncodeRequest& request, size_t index) const;

  std::string name_;
  TextEncoder encoder_;
  size_t labels_;
  TextCache<float> cache_{kCacheBytes};
};

}  // namespace reprise
