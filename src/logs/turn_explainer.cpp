#include "logs/turn_explainer.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/digest.h"
#include "base/text.h"
#include "insight/advice.h"
#include "insight/provider_rules.h"

namespace reprise::logs {
namespace {

uint64_t hash_of(const std::string& text) {
  return quick_hash(bytes_of(text));
}

}  // namespace

std::string provider_of(const std::string& model) {
  const std::string name = lowercase(model.substr(model.rfind('/') + 1));
  if (contains_any(name, {"claude"})) return "anthropic";
  if (contains_any(name, {"gemini"})) return "gemini";
  const bool is_reasoner = name.size() > 1 && name[0] == 'o' && is_digit(name[1]);
  const bool is_gpt = name.starts_with("gpt-") && !name.starts_with("gpt-oss");
  return is_gpt || is_reasoner || name.starts_with("codex") ? "openai" : "other";
}

// An agent that only appends should read the whole of its last prompt.
std::optional<Miss> TurnExplainer::find_miss(const Earlier& earlier, const Turn& turn,
                                             const insight::Record& record) {
  constexpr size_t kNotable = 256;
  const Usage& usage = record.usage;
  const size_t known = std::min(earlier.prompt_tokens, usage.prompt_tokens);
  const size_t lost = known - std::min(known, usage.cached_tokens);
  if (lost < kNotable) return std::nullopt;
  const std::string provider = provider_of(record.model);
  const insight::ProviderRules rules = insight::provider_rules(provider, record.model);
  if (lost < kNotable + rules.granularity) return std::nullopt;
  const int64_t pause = record.time && earlier.time ? (*record.time - *earlier.time) / 1000 : 0;
  const int64_t lifetime = earlier.is_long_lived ? rules.long_seconds : rules.seconds;

  const bool is_compacted = turn.event && turn.event->reason == Reason::kCompacted;
  const bool is_comparable =
      !is_compacted && pause <= lifetime && !earlier.tools.empty() && !turn.tools.empty();

  Miss miss{.reason = Reason::kUnknown, .path = "prompt"};
  if (earlier.model != record.model) {
    miss = {Reason::kSettingChanged, Miss::Area::kSettings, "model", 0,
            earlier.model,           record.model};
    miss.advice = "Each model has a cache of its own.";
  } else if (is_comparable && earlier.tools != turn.tools) {
    miss = {Reason::kToolsChanged, Miss::Area::kTools, "tools", 0, earlier.tools, turn.tools};
  } else if (is_comparable && earlier.system != turn.system) {
    miss = {Reason::kTextChanged, Miss::Area::kSystem, "system"};
  } else if (is_compacted || (turn.event && pause <= lifetime)) {
    miss = *turn.event;
  } else if (known < rules.minimum && provider != "other") {
    miss.reason = Reason::kTooShort;
    miss.advice =
        fmt::format("The prefix has {} tokens, and the minimum is {}.", known, rules.minimum);
  } else if (rules.caches == insight::ProviderRules::Caches::kMarked && !earlier.used_cache) {
    miss.reason = Reason::kNoMarker;
  } else if (pause > lifetime) {
    miss.reason = Reason::kExpired;
    miss.advice = fmt::format("The entry lasted {} s, and the pause was {} s.", lifetime, pause);
  } else if (usage.prompt_tokens + kNotable < earlier.prompt_tokens) {
    miss.reason = Reason::kHistoryTruncated;
    miss.advice = fmt::format(
        "The prompt shrank from {} to {} tokens, so something earlier was dropped or cleared.",
        earlier.prompt_tokens, usage.prompt_tokens);
  } else if (usage.cached_tokens > 0) {
    miss.reason = Reason::kHistoryEdited;
    miss.advice = fmt::format(
        "Only {} of the {} tokens sent before were read, so the prompt was rewritten after those, "
        "or the server lost the rest. A transcript does not show which.",
        usage.cached_tokens, known);
  } else {
    miss.advice = fmt::format(
        "Nothing was read after a pause of {} s, so the prompt's start has changed, or the server "
        "lost it.",
        pause);
  }
  miss.lost_tokens = lost;
  insight::add_advice(miss, 1);
  return miss;
}

void TurnExplainer::explain(const std::string& key, const Turn& turn, insight::Record& record) {
  const Usage& usage = record.usage;
  const bool is_served = usage.prompt_tokens > 0;
  bool is_long_lived = usage.long_written_tokens > 0;
  if (const Earlier* earlier =
          turn.previous.empty() ? nullptr : by_key_.find(hash_of(turn.previous))) {
    record.conversation = earlier->conversation;
    record.earlier = earlier->id;
    record.compared = is_served && record.counts == insight::Record::Counts::kAll;
    if (record.compared) record.miss = find_miss(*earlier, turn, record);
    is_long_lived |= usage.written_tokens == 0 && earlier->is_long_lived;
  } else if (const std::string* known =
                 turn.thread.empty() ? nullptr : conversations_.find(hash_of(turn.thread))) {
    record.conversation = *known;
  } else {
    record.title = turn.title;
    if (const std::string* parent =
            turn.parent.empty() ? nullptr : conversations_.find(hash_of(turn.parent)))
      record.parent = *parent;
  }
  conversations_[hash_of(turn.thread)] = record.conversation;
  if (!is_served) return;
  by_key_[hash_of(key)] = {
      record.id,     record.conversation, record.model,
      record.time,   usage.prompt_tokens, usage.cached_tokens + usage.written_tokens > 0,
      is_long_lived, turn.tools,          turn.system};
}

}  // namespace reprise::logs
