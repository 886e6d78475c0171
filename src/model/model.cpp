#include "model/model.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <string>
#include <utility>

#include "base/error.h"

namespace reprise {

namespace {

std::optional<ChatTemplate> compile_template(const GgufFile& file, const char* key) {
  try {
    if (const auto source = file.text(key)) return ChatTemplate(*source);
  } catch (const Error& error) {
    spdlog::warn("{} is not used, since {}; give a --chat-template", key, error.what());
  }
  return std::nullopt;
}

std::string template_sources(const GgufFile& file) {
  return file.text(kChatTemplateKey).value_or("") + file.text(kToolTemplateKey).value_or("");
}

Sampling recommended_sampling(const GgufFile& file) {
  const auto advised = [&](const std::string& name, double otherwise, double least) {
    return static_cast<float>(
        std::max(file.number("general.sampling." + name).value_or(otherwise), least));
  };
  Sampling sampling;
  sampling.temperature = advised("temp", 1, 0);
  sampling.top_k = static_cast<size_t>(advised("top_k", 0, 0));
  sampling.top_p = advised("top_p", 1, 0);
  sampling.min_p = std::min(advised("min_p", 0, 0), 1.0F);
  // In llama.cpp, a window of no tokens turns the penalty off.
  if (const float penalty = advised("penalty_repeat", 1, 0);
      penalty > 0 && advised("penalty_last_n", -1, -1) != 0) {
    sampling.repetition_penalty = penalty;
    if (const float window = advised("penalty_last_n", -1, -1); window > 0)
      sampling.penalty_window = static_cast<size_t>(window);
  }
  for (const char* name : {"mirostat", "xtc_probability"}) {
    if (advised(name, 0, 0) > 0)
      spdlog::warn("the model recommends general.sampling.{}, a sampler that we lack", name);
  }
  return sampling;
}

}  // namespace

Model::Model(const std::filesystem::path& path, const std::optional<std::string>& own_template)
    : file(path),
      tokenizer(file, own_template ? *own_template : template_sources(file)),
      sampling(recommended_sampling(file)) {
  if (own_template) {
    chat_template.emplace(*own_template);
    return;
  }
  chat_template = compile_template(file, kChatTemplateKey);
  tool_template = compile_template(file, kToolTemplateKey);
  if (!chat_template) chat_template = std::exchange(tool_template, std::nullopt);
}

}  // namespace reprise
