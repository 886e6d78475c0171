#include "cli/repricing.h"

#include <utility>

#include "protocol/any_prompt.h"
#include "protocol/upstream/blocks.h"

namespace reprise {

Repricing::Repricing(std::string provider, const insight::Prices& prices)
    : provider_(std::move(provider)), prices_(prices) {}

void Repricing::take(CompletedRequest& request) {
  read_foreign_prompt(request.api, request.body);  // One that cannot be read is on no bill.
  const std::string usual = insight::provider_rules(provider_, "").usual_model;
  if (!usual.empty() && !prices_.costs(request.model, {}, 0)) {
    request.model = usual;
    has_stand_in_ = true;
  }
  request.provider = provider_;
  const Usage counts =
      request.reported
          ? request.reported->usage
          : Usage{estimated_tokens(shape_of(request.api, request.model, request.body).bytes())};
  Json optimized = request.body;
  optimizer_.optimize({.api = request.api,
                       .model = request.model,
                       .provider = provider_,
                       .now_ms = request.started_ms.value_or(0)},
                      optimized);
  charge(optimized_, request, optimized, counts);
  request.reported = {charge(as_sent_, request, request.body, counts), true};
}

Usage Repricing::charge(Bill& bill, const CompletedRequest& request, const Json& body,
                        const Usage& counts) {
  const int64_t time = request.started_ms.value_or(0);
  Usage usage =
      bill.cache
          .take(insight::provider_rules(provider_, request.model),
                shape_of(request.api, request.model, body), {"", counts.prompt_tokens, time, time})
          .usage;
  usage.completion_tokens = counts.completion_tokens;
  bill.usage.prompt_tokens += usage.prompt_tokens;
  bill.usage.cached_tokens += usage.cached_tokens;
  bill.usage.written_tokens += usage.written_tokens;
  if (const auto costs = prices_.costs(request.model, usage, 0))
    bill.cost = bill.cost.value_or(0) + costs->paid;
  return usage;
}

Json Repricing::json() const {
  const auto fields = [](const Bill& bill) {
    return Json{{"prompt_tokens", bill.usage.prompt_tokens},
                {"cached_tokens", bill.usage.cached_tokens},
                {"cache_write_tokens", bill.usage.written_tokens},
                {"cost", bill.cost ? Json(*bill.cost) : Json()}};
  };
  return {{"name", provider_}, {"as_sent", fields(as_sent_)}, {"optimized", fields(optimized_)}};
}

std::string Repricing::text() const {
  const auto line = [](const char* way, const Bill& bill) {
    return fmt::format("\n  {:<17}{:5.1f}% cached, {}", way,
                       100.0 * static_cast<double>(bill.usage.cached_tokens) /
                           static_cast<double>(std::max<size_t>(bill.usage.prompt_tokens, 1)),
                       bill.cost ? fmt::format("${:.4f}", *bill.cost) : "with no price");
  };
  const std::string usual = insight::provider_rules(provider_, "").usual_model;
  return fmt::format("By {}'s rules{}:", provider_,
                     has_stand_in_ ? ", with " + usual + " for a model that has no price" : "") +
         line("as sent", as_sent_) + line("with --optimize", optimized_);
}

}  // namespace reprise
