#pragma once

#include <cstddef>
#include <filesystem>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/json.h"
#include "engine/encoder.h"
#include "engine/engine.h"
#include "model/model.h"

namespace reprise {

/// A model that gives one vector for a whole text. Safe to use from any thread.
class PoolingModel {
 public:
  struct Caller {
    std::string tenant;
    std::string cache_namespace;
    std::function<bool()> is_gone = [] { return false; };
  };

  PoolingModel() = default;
  PoolingModel(const PoolingModel&) = delete;
  PoolingModel& operator=(const PoolingModel&) = delete;
  virtual ~PoolingModel() = default;

  virtual size_t vocabulary() const = 0;
  virtual size_t max_tokens() const = 0;
  /// Where its makers cut a long text off, which is at most `max_tokens`.
  virtual size_t usual_tokens() const { return max_tokens(); }
  /// One text, or for a ranker a pair. One special token ends it, and one may start it.
  virtual Encoder::Input tokenize(std::initializer_list<std::string_view> texts) const = 0;
  /// Throws RequestError.
  virtual std::vector<std::vector<float>> run(std::span<const Encoder::Input> inputs,
                                              const Caller& caller) = 0;
};

/// A BERT from `import_encoder`, with the settings of `ModelSource::pooling`. Throws Error.
std::unique_ptr<PoolingModel> make_bert(const std::filesystem::path& path, const Json& settings,
                                        size_t threads);

/// A decoder whose `engine` embeds. It runs behind a scheduler and a prefix cache of its own, which
/// holds one text of `context` tokens.
std::unique_ptr<PoolingModel> make_last_token_model(std::unique_ptr<const Model> model,
                                                    std::unique_ptr<Engine> engine, size_t context);

}  // namespace reprise
