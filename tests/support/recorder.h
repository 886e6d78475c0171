#pragma once

#include <bit>
#include <cstdint>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "runtime/runtime.h"
#include "runtime/scheduler.h"
#include "support/tiny_model.h"

namespace reprise::testing {

/// Keeps all that a job is told.
struct Recorder : Listener {
  bool on_token(const Sample& sample) override {
    tokens.push_back(sample.chosen.token);
    for (const auto& [token, logprob] : sample.top)
      scores.emplace_back(token, std::bit_cast<uint32_t>(logprob));
    return true;
  }
  void on_end(const Outcome& result) override { outcome = result; }

  Tokens tokens;
  /// The bits of every token's log-probability, at every step.
  std::vector<std::pair<Token, uint32_t>> scores;
  std::optional<Outcome> outcome;
};

/// A scheduler with its cache, stepped by the test.
struct Rig {
  /// `store` is for a tier that needs it first, and is otherwise made here.
  Rig(Engine& engine, size_t pages, bool reuse = true, std::vector<Tier*> tiers = {},
      size_t draft_tokens = 0, const std::shared_ptr<PageStore>& store = nullptr,
      draft::DraftModel* draft_model = nullptr)
      : cache(geometry_of(engine.info()), pages, reuse, std::move(tiers),
              store ? store : engine.make_pages(pages), engine.info().device_bytes.has_value()),
        speculator(engine, draft_tokens, reuse, draft_model),
        scheduler(
            engine, cache,
            engine.info().has_context ? engine.info().max_context : engine.info().longest_in(pages),
            speculator) {}

  std::shared_ptr<Recorder> add(Tokens prompt, size_t max_tokens, const void* request = nullptr) {
    auto recorder = std::make_shared<Recorder>();
    scheduler.add({std::move(prompt),
                   {.seed = 1, .top_logprobs = kTinyVocabulary},
                   max_tokens,
                   recorder,
                   {},
                   request});
    return recorder;
  }

  std::shared_ptr<Recorder> add_blended(Tokens prompt, size_t max_tokens, double share,
                                        std::string cache_namespace = "") {
    auto recorder = std::make_shared<Recorder>();
    scheduler.add({.prompt = std::move(prompt),
                   .sampling = {.seed = 1, .top_logprobs = kTinyVocabulary},
                   .max_tokens = max_tokens,
                   .listener = recorder,
                   .cache_namespace = std::move(cache_namespace),
                   .recompute_ratio = share});
    return recorder;
  }

  /// A greedy job, in its tenant's namespace.
  std::shared_ptr<Recorder> add_for(const std::string& tenant, Tokens prompt, size_t max_tokens,
                                    const void* request = nullptr) {
    auto recorder = std::make_shared<Recorder>();
    scheduler.add({.prompt = std::move(prompt),
                   .sampling = {.temperature = 0},
                   .max_tokens = max_tokens,
                   .listener = recorder,
                   .request = request,
                   .cache_namespace = tenant,
                   .tenant = tenant});
    return recorder;
  }

  void finish() {
    while (!scheduler.idle()) scheduler.step();
  }

  std::shared_ptr<Recorder> run(Tokens prompt, size_t max_tokens) {
    auto recorder = add(std::move(prompt), max_tokens);
    finish();
    return recorder;
  }

  PrefixCache cache;
  draft::Speculator speculator;
  Scheduler scheduler;
};

inline Tokens operator+(Tokens first, const Tokens& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

}  // namespace reprise::testing
