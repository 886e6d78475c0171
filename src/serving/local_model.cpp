#include "serving/local_model.h"

#include <utility>

#include "base/digest.h"
#include "prompt/reply_decoder.h"

namespace reprise {
namespace {

Tokens turn_ends(const Tokenizer& tokenizer, const ReplyFormat& format) {
  Tokens ends;
  for (Token token = 0; std::cmp_less(token, tokenizer.size()); ++token) {
    if (ends_turn(tokenizer, format, token)) ends.push_back(token);
  }
  return ends;
}

}  // namespace

LocalModel::LocalModel(std::string served_name, const Model& served, Runtime& its_runtime,
                       size_t pin_pages, std::function<int64_t()> template_time,
                       const std::filesystem::path& cache_folder, ComposerOptions composing,
                       TelemetryOptions observing, remote::Valkey* valkey,
                       std::span<const std::string> tenants)
    : name(std::move(served_name)),
      model(served),
      runtime(its_runtime),
      store(cache_folder, valkey, unix_seconds, tenants),
      recorder(observing.record),
      prompts(model, runtime.context(), std::move(template_time)),
      grammars(model.tokenizer, turn_ends(model.tokenizer, prompts.format())),
      pins(runtime.geometry(), pin_pages, [this](Pin pin) { runtime.pin(std::move(pin)); }),
      composer(store, std::move(composing)),
      look_ahead(model, prompts, runtime),
      observer(cache_folder, std::move(observing), valkey) {}

std::string cache_namespace_of(const std::string& tenant, const std::string& salt) {
  return sha256_hex(sha256_hex(tenant) + salt) + namespace_suffix(tenant);
}

std::string namespace_suffix(const std::string& tenant) {
  return sha256_hex(tenant);
}

}  // namespace reprise
