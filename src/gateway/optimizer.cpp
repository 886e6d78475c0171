#include "gateway/optimizer.h"

#include <vector>

#include "base/digest.h"
#include "insight/ledger.h"
#include "protocol/upstream/blocks.h"

namespace reprise {
namespace {

// The planner cannot see a thread's history. A marker at the end reads it, and extends it.
std::vector<PlannedMarker> continuation_markers(const PromptShape& shape, int64_t seconds) {
  for (size_t at = shape.blocks.size(); shape.markers == 0 && at-- > 0;) {
    if (shape.blocks[at].can_mark) return {{at, seconds}};
  }
  return {};
}

}  // namespace

void Optimizer::optimize(const Context& context, Json& body) {
  const Api api = context.api;
  if (api == Api::kGemini || api == Api::kCompletions) return;
  const insight::ProviderRules rules = insight::provider_rules(context.provider, context.model);
  order_tools(context, body);
  // The key parts caches, so one for each conversation would lose what they share.
  if (rules.takes_key && api != Api::kMessages && member(body, "prompt_cache_key").is_null()) {
    const Json whose =
        Json::array({insight::tenant_label(context.tenant), member(body, "cache_salt")});
    body["prompt_cache_key"] = "reprise-" + sha256_hex(dump_json(whose)).substr(0, 16);
  }
  if (rules.most_markers == 0) return;
  const PromptShape shape = shape_of(api, context.model, body);
  std::vector<PlannedMarker> markers;
  if (continues_thread(body)) {
    markers = continuation_markers(shape, rules.seconds);
  } else {
    const std::scoped_lock lock(mutex_);
    markers =
        planner_.plan(rules, context.account, shape, context.has_volatile_suffix, context.now_ms);
  }
  add_markers(api, rules.caches == insight::ProviderRules::Caches::kMarked, markers, body);
}

// A client that puts what is stable first has a better order than ours.
void Optimizer::order_tools(const Context& context, Json& body) {
  if (!member(body, "tools").is_array()) return;
  Json tools = {{"tools", body["tools"]}};
  const PromptShape given = shape_of(context.api, context.account, tools);
  sort_listed_tools(tools);
  const PromptShape sorted = shape_of(context.api, context.account, tools);
  if (sorted.blocks.empty()) return;
  // Notes a list, and returns the bytes of it that had come before.
  const auto note = [](const PromptShape& shape, insight::Recent<bool>& seen) {
    size_t known = 0;
    for (const PromptShape::Block& block : shape.blocks) {
      if (seen.find(block.end.key) != nullptr) known = block.end.bytes;
      seen[block.end.key];
    }
    return known;
  };
  const std::scoped_lock lock(mutex_);
  const size_t as_given = note(given, given_);
  const size_t as_sorted = note(sorted, sorted_);
  bool& keeps = sorted_[sorted.blocks.back().end.key];
  keeps = as_sorted == sorted.bytes() ? keeps && as_given == given.bytes()
                                      : as_given > as_sorted + (given.bytes() / 2);
  if (!keeps) body["tools"] = std::move(tools["tools"]);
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
