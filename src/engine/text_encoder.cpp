#include "engine/text_encoder.h"

#include <algorithm>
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
  std::vector<const Encoder::Input*> all;
  for (const Encoder::Input& input : inputs) all.push_back(&input);
  std::vector<std::vector<float>> results;
  for (std::span rest(all); !rest.empty();) {
    before_step();
    const size_t count = Encoder::fitting(rest);
    std::unique_lock turn(turn_mutex_);
    const std::scoped_lock lock(mutex_);
    turn.unlock();
    std::ranges::move(encoder_.run(rest.first(count)), std::back_inserter(results));
    rest = rest.subspan(count);
  }
  return results;
}

}  // namespace reprise
