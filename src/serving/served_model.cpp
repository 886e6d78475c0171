#include "serving/served_model.h"

#include <functional>
#include <utility>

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

ServedModel::ServedModel(Services& its_services, LoadedModel loaded,
                         std::vector<std::string> tenants)
    : loaded_(std::move(loaded)),
      services(its_services),
      prompts(
          model, runtime.context(),
          [time = loaded_.template_time] { return time.value_or(unix_seconds()); }, defaults,
          loaded_.images ? AppendImage(std::bind_front(&ImageEncoder::append, loaded_.images.get()))
                         : nullptr),
      grammars(model.tokenizer, turn_ends(model.tokenizer, prompts.format())),
      pins(runtime.geometry(), loaded_.pin_pages,
           [this](Pin pin) { runtime.pin(std::move(pin)); }) {
  // Responses and handles may have gone while the model was not loaded.
  if (const std::vector<Owner> owners = telemetry.deletable_owners(); !owners.empty())
    telemetry.forget(services.store.orphans(owners));
  if (loaded_.skill_tokens > 0)
    skill_warmer_.emplace(*this, std::move(tenants), loaded_.skill_tokens);
}

}  // namespace reprise
