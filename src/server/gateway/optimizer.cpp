#include "server/gateway/optimizer.h"

#include <vector>

#include "base/digest.h"
#include "protocol/upstream/blocks.h"
#include "server/access.h"

namespace reprise {

void Optimizer::optimize(const Context& context, Json& body) {
  const Api api = context.api;
  if (api == Api::kGemini || api == Api::kCompletions) return;
  const insight::ProviderRules rules = insight::provider_rules(context.provider, context.model);
  sort_listed_tools(body);
  // The key parts caches, so one for each conversation would lose what they share.
  if (rules.takes_key && api != Api::kMessages && member(body, "prompt_cache_key").is_null()) {
    const Json whose = Json::array({tenant_label(context.tenant), member(body, "cache_salt")});
    body["prompt_cache_key"] = "reprise-" + sha256_hex(dump_json(whose)).substr(0, 16);
  }
  if (rules.most_markers == 0) return;
  const PromptShape shape = shape_of(api, context.model, body);
  std::vector<PlannedMarker> markers;
  {
    const std::scoped_lock lock(mutex_);
    markers = planner_.plan(rules, context.account, shape, context.ends_in_passing, context.now_ms);
  }
  add_markers(api, rules.caches == insight::ProviderRules::Caches::kMarked, markers, body);
}

bool Optimizer::ask_for_usage(Api api, Json& body) {
  const Json& options = member(body, "stream_options");
  if ((api != Api::kChat && api != Api::kCompletions) || member(body, "stream") != true ||
      !(options.is_null() || options.is_object()) || member(options, "include_usage") == true)
    return false;
  body["stream_options"]["include_usage"] = true;
  return true;
}

}  // namespace reprise
