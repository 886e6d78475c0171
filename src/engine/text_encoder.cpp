#include "engine/text_encoder.h"

#include <exception>
#include <utility>

namespace reprise {
namespace {

std::variant<WordPieces, Tokenizer> tokenizer_of(const GgufFile& file) {
  if (file.text("tokenizer.ggml.model") == "bert") return WordPieces(file);
  return Tokenizer(file, "");
}

}  // namespace

TextEncoder::TextEncoder(const std::filesystem::path& path, size_t threads,
                         Encoder::Pooling pooling)
    : file_(path),
      tokenizer_(tokenizer_of(file_)),
      start_(static_cast<Token>(file_.number("tokenizer.ggml.bos_token_id").value_or(0))),
      end_(static_cast<Token>(file_.number("tokenizer.ggml.eos_token_id").value_or(0))),
      encoder_(file_, threads, pooling) {}

// RoBERTa parts a pair with two separators. BERT has one, and a type for each text.
Encoder::Input TextEncoder::tokenize(std::initializer_list<std::string_view> texts) const {
  const bool has_types = file_.tensor("types").has_value();
  Encoder::Input input{{start_}};
  for (const std::string_view text : texts) {
    if (input.tokens.size() > 1) {
      input.second = input.tokens.size();
      if (!has_types) input.tokens.push_back(end_);
    }
    if (const auto* bytes = std::get_if<Tokenizer>(&tokenizer_)) {
      const Tokens tokens = bytes->encode(bytes->markers().escape(text), {.escaped = true});
      input.tokens.insert(input.tokens.end(), tokens.begin(), tokens.end());
    } else {
      std::get<WordPieces>(tokenizer_).append(text, input.tokens);
    }
    input.tokens.push_back(end_);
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
