#include "engine/text_encoder.h"

#include <exception>
#include <utility>

namespace reprise {

TextEncoder::TextEncoder(const std::filesystem::path& path, size_t threads,
                         Encoder::Pooling pooling)
    : file_(path), tokenizer_(file_, ""), encoder_(file_, threads, pooling) {}

// RoBERTa parts a pair with two separators. BERT has one, and a type for each text.
Encoder::Input TextEncoder::tokenize(std::initializer_list<std::string_view> texts) const {
  const bool has_types = file_.tensor("types").has_value();
  Encoder::Input input;
  for (const std::string_view text : texts) {
    std::string framed = tokenizer_.start_spelling();
    if (!input.tokens.empty()) {
      input.second = input.tokens.size();
      framed = has_types ? "" : tokenizer_.end_spelling();
    }
    framed += tokenizer_.markers().escape(text) + tokenizer_.end_spelling();
    const Tokens tokens = tokenizer_.encode(framed, {.escaped = true});
    input.tokens.insert(input.tokens.end(), tokens.begin(), tokens.end());
  }
  return input;
}

std::vector<std::vector<float>> TextEncoder::run(std::span<const Encoder::Input> inputs,
                                                 const std::function<void()>& before_step) {
  Call call{inputs};
  std::unique_lock lock(mutex_);
  calls_.push_back(&call);
  try {
    while (true) {
      stepped_.wait(lock, [&] { return !is_stepping_ || call.results.size() == inputs.size(); });
      if (call.results.size() == inputs.size()) break;
      before_step();
      step(lock);
    }
  } catch (...) {
    calls_.remove(&call);
    throw;
  }
  calls_.remove(&call);
  return std::move(call.results);
}

void TextEncoder::step(std::unique_lock<std::mutex>& lock) {
  std::vector<const Encoder::Input*> inputs;
  std::vector<Call*> owners;
  for (size_t round = 0, before = SIZE_MAX; std::exchange(before, inputs.size()) != inputs.size() &&
                                            Encoder::fitting(inputs) == inputs.size();
       ++round) {
    for (Call* call : calls_) {
      if (call->results.size() + round >= call->inputs.size()) continue;
      inputs.push_back(&call->inputs[call->results.size() + round]);
      owners.push_back(call);
    }
  }
  inputs.resize(Encoder::fitting(inputs));
  // A long text may fill a step, so another call goes first in the next.
  calls_.splice(calls_.end(), calls_, calls_.begin());

  is_stepping_ = true;
  lock.unlock();
  std::vector<std::vector<float>> results;
  std::exception_ptr failure;
  try {
    results = encoder_.run(inputs);
  } catch (const std::exception&) {
    failure = std::current_exception();
  }
  lock.lock();
  is_stepping_ = false;
  for (size_t i = 0; i < results.size(); ++i) owners[i]->results.push_back(std::move(results[i]));
  stepped_.notify_all();
  if (failure) std::rethrow_exception(failure);
}

}  // namespace reprise
