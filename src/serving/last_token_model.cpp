#include <future>
#include <utility>

#include "base/error.h"
#include "runtime/runtime.h"
#include "serving/pooling_model.h"

namespace reprise {
namespace {

class OutcomeListener final : public Listener {
 public:
  bool on_token(const Sample& /*sample*/) override { return false; }
  void on_end(const Outcome& outcome) override { promise_.set_value(outcome); }

  /// Gives nothing once the caller is gone.
  std::optional<Outcome> wait(const PoolingModel::Caller& caller) {
    std::future<Outcome> ended = promise_.get_future();
    do {
      if (caller.is_gone()) return std::nullopt;
    } while (ended.wait_for(std::chrono::milliseconds(200)) != std::future_status::ready);
    return ended.get();
  }

 private:
  std::promise<Outcome> promise_;
};

class LastTokenModel final : public PoolingModel {
 public:
  LastTokenModel(std::unique_ptr<const Model> model, std::unique_ptr<Engine> engine, size_t context)
      : model_(std::move(model)),
        engine_(std::move(engine)),
        runtime_(*engine_, {engine_->info().pages_to_reach(context), context}, true, std::nullopt) {
    // That is what Qwen3's embeddings are trained on, though the model's end token may be another.
    constexpr std::string_view kEnd = "<|endoftext|>";
    end_ = model_->tokenizer.markers().match(kEnd) ? kEnd : model_->tokenizer.end_spelling();
    if (end_.empty()) throw Error("the model has no end token to pool");
  }

  size_t vocabulary() const override { return model_->tokenizer.size(); }
  size_t max_tokens() const override { return runtime_.context(); }

  Encoder::Input tokenize(std::initializer_list<std::string_view> texts) const override {
    const Tokenizer& tokenizer = model_->tokenizer;
    return {tokenizer.encode(tokenizer.markers().escape(*texts.begin()) + end_, {.escaped = true})};
  }

  std::vector<std::vector<float>> run(std::span<const Encoder::Input> inputs,
                                      const Caller& caller) override {
    std::vector<std::shared_ptr<OutcomeListener>> listeners;
    std::vector<Job> jobs;
    for (const Encoder::Input& input : inputs) {
      jobs.push_back({.prompt = input.tokens,
                      .listener = listeners.emplace_back(std::make_shared<OutcomeListener>()),
                      .request = &caller,
                      .cache_namespace = caller.cache_namespace,
                      .tenant = caller.tenant});
    }
    runtime_.submit(std::move(jobs));
    std::vector<std::vector<float>> embeddings;
    for (const auto& listener : listeners) {
      std::optional<Outcome> outcome = listener->wait(caller);
      if (outcome && outcome->finish_reason == FinishReason::kLength) {
        embeddings.push_back(std::move(outcome->embedding));
        continue;
      }
      for (const auto& other : listeners) other->cancel();
      if (!outcome) throw RequestError(Fault::kClientGone, "", "the client closed its connection");
      throw RequestError(outcome->fault, "", "{}", outcome->error);
    }
    return embeddings;
  }

 private:
  std::unique_ptr<const Model> model_;
  std::unique_ptr<Engine> engine_;
  Runtime runtime_;
  std::string end_;
};

}  // namespace

std::unique_ptr<PoolingModel> make_last_token_model(std::unique_ptr<const Model> model,
                                                    std::unique_ptr<Engine> engine,
                                                    size_t context) {
  return std::make_unique<LastTokenModel>(std::move(model), std::move(engine), context);
}

}  // namespace reprise
