#include "serving/skill_warmer.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <chrono>
#include <future>
#include <ranges>
#include <utility>

#include "serving/served_model.h"

namespace reprise {

SkillWarmer::SkillWarmer(ServedModel& served, std::vector<std::string> tenants, size_t most_tokens)
    : served_(served), tenants_(std::move(tenants)), most_tokens_(most_tokens), thread_([this] {
        const compose::Settings settings{served_.services.composer.settings().skills};
        if (settings.skills != warmed_ && (settings.skills->skills.empty() || warm(settings)))
          warmed_ = settings.skills;
        return std::chrono::seconds(1);
      }) {}

// Returns false if it was interrupted, by an edit or a cancellation, and has to start over.
bool SkillWarmer::warm(const compose::Settings& settings) {
  const compose::SkillSet& set = *settings.skills;
  // A look for edits reads the whole folder, so there is a fixed number of them.
  constexpr size_t kLooksForEdits = 16;
  const size_t between_looks = ceil_div(set.skills.size(), kLooksForEdits);
  size_t held = 0;
  size_t computed = 0;
  size_t prompts = 0;
  size_t left_out = tenants_.size() * set.skills.size();
  // Computes a prompt that adds `own` tokens to the cache. False if all has to be done again.
  const auto add = [&](Tokens tokens, size_t own, const std::string& cache_namespace) {
    held += own;
    const std::optional<size_t> more = compute(std::move(tokens), cache_namespace);
    computed += more.value_or(0);
    return more && (++prompts % between_looks != 0 ||
                    served_.services.composer.settings().skills == settings.skills);
  };
  for (const std::string& tenant : tenants_) {
    const std::string cache_namespace = cache_namespace_of(tenant, "");
    const Tokens router = start_with(settings, "", cache_namespace);
    if (router.empty() || held + router.size() > most_tokens_) continue;
    if (!add(router, router.size(), cache_namespace)) return false;
    for (const compose::Skill& skill : std::views::values(set.skills)) {
      Tokens tokens = append_skill(router, set, skill, cache_namespace);
      const size_t own = tokens.size() - std::min(tokens.size(), router.size());
      if (own == 0 || held + own > most_tokens_) continue;
      if (!add(std::move(tokens), own, cache_namespace)) return false;
      --left_out;
    }
  }
  spdlog::info("skills: warm, idle={}{}", computed,
               left_out > 0 ? fmt::format(", but for {} that had no room", left_out) : "");
  return true;
}

// The tokens that start a prompt with `skill`, whatever the client's system prompt is. With no
// Skill, that is the router alone.
Tokens SkillWarmer::start_with(const compose::Settings& settings, const std::string& skill,
                               const std::string& cache_namespace) const {
  const auto before = [&](const char* system) {
    Conversation conversation{{{Role::kSystem, system}, {Role::kUser, "?"}}};
    if (!skill.empty()) conversation.extras.skills = {skill};
    compose::Composition composition({.prompts = {std::move(conversation)}}, settings);
    return served_.prompts.build(composition.next_request().prompts.front(), cache_namespace)
        .tokens;
  };
  try {
    Tokens tokens = before("a");
    tokens.resize(common_prefix(tokens, before("1")));
    return tokens;
  } catch (const RequestError& error) {
    spdlog::warn("skills: {} cannot be used: {}", skill.empty() ? "their list" : skill,
                 error.what());
    return {};
  }
}

// The router lists all Skills, so rendering it for each would be quadratic. What follows it is
// taken from a prompt with a short router that ends alike. Empty if the Skill cannot be used.
Tokens SkillWarmer::append_skill(Tokens router, const compose::SkillSet& all,
                                 const compose::Skill& skill,
                                 const std::string& cache_namespace) const {
  const compose::Settings few{std::make_shared<compose::SkillSet>(
      compose::SkillSet{{{skill.name, skill}, *all.skills.rbegin()}})};
  const Tokens without = start_with(few, "", cache_namespace);
  const Tokens with = start_with(few, skill.name, cache_namespace);
  if (with.empty()) return {};
  const size_t common = common_prefix(without, with);
  router.resize(router.size() - std::min(router.size(), without.size() - common));
  router.insert(router.end(), with.begin() + static_cast<ptrdiff_t>(common), with.end());
  if (router.size() < served_.runtime.context()) return router;
  spdlog::warn("skills: {} cannot be used: after their list, it does not fit the context",
               skill.name);
  return {};
}

// Prefills `tokens`. Returns how many were computed, or nothing if the job was cancelled.
std::optional<size_t> SkillWarmer::compute(Tokens tokens, const std::string& cache_namespace) {
  const auto ended = std::make_shared<std::promise<Outcome>>();
  std::future<Outcome> future = ended->get_future();
  prefill_when_idle(served_.runtime,
                    {.prompt = std::move(tokens), .cache_namespace = cache_namespace},
                    [ended](const Outcome& outcome) { ended->set_value(outcome); });
  const Outcome outcome = future.get();
  if (outcome.finish_reason == FinishReason::kCancelled) return std::nullopt;
  return outcome.computed_tokens;
}

}  // namespace reprise
