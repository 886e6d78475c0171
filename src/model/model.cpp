#include "model/model.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <string>

#include "base/error.h"

namespace reprise {

namespace {

constexpr const char* kTemplateKey = "tokenizer.chat_template";

}  // namespace

Model::Model(const std::filesystem::path& path, const std::optional<std::string>& own_template)
    : file(path), tokenizer(file, own_template.value_or(file.text(kTemplateKey).value_or(""))) {
  try {
    if (const auto source = own_template ? own_template : file.text(kTemplateKey))
      chat_template.emplace(*source);
  } catch (const Error& error) {
    if (own_template) throw;
    spdlog::warn("{}; only /v1/completions will work without --chat-template", error.what());
  }

  const auto advised = [&](const std::string& name, double otherwise, double least) {
    return static_cast<float>(
        std::max(file.number("general.sampling." + name).value_or(otherwise), least));
  };
  sampling.temperature = advised("temp", 1, 0);
  sampling.top_k = static_cast<size_t>(advised("top_k", 0, 0));
  sampling.top_p = advised("top_p", 1, 0);
  sampling.min_p = std::min(advised("min_p", 0, 0), 1.0F);
}

}  // namespace reprise
