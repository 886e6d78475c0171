#include "bench/workload.h"

#include <fmt/format.h>

#include <array>
#include <random>

namespace reprise::bench {
namespace {

constexpr std::array kServices = {"checkout", "search",   "billing",  "inventory",
                                  "login",    "shipping", "reporting"};
constexpr std::array kSymptoms = {"answers slowly",         "drops connections",
                                  "runs out of memory",     "returns stale data",
                                  "rejects valid requests", "restarts in a loop"};
constexpr std::array kChecks = {"the last deployment", "the depth of its queue",
                                "the replica's lag",   "its certificate",
                                "the error budget",    "recent changes to its flags"};
constexpr std::array kActions = {"roll the release back", "page the owning team",
                                 "shed background load", "fail over to the standby",
                                 "raise the limit for an hour"};

template <class Words>
const char* pick(const Words& words, std::mt19937_64& random) {
  return words[random() % words.size()];
}

std::string incident(std::mt19937_64& random) {
  const char* service = pick(kServices, random);
  return fmt::format("the {} service {}", service, pick(kSymptoms, random));
}

std::string remedy(std::mt19937_64& random) {
  const char* check = pick(kChecks, random);
  return fmt::format("look at {} and then {}", check, pick(kActions, random));
}

}  // namespace

std::string skill_text(const std::string& edition, size_t rules) {
  std::string text =
      fmt::format("# Skill {}: triage an incident\n\nApply the first rule that fits.\n\n", edition);
  for (size_t rule = 1; rule <= rules; ++rule) {
    std::mt19937_64 random(rule);
    text += fmt::format("Rule {}. When {}, ", rule, incident(random));
    text += remedy(random) + ".\n";
  }
  return text;
}

std::string document_text(size_t number) {
  std::mt19937_64 random(number);
  std::string text = fmt::format("Document {:03}: notes from earlier incidents.\n", number);
  for (int note = 0; note < 3; ++note) {
    text += fmt::format("We saw that {}, ", incident(random));
    text += fmt::format("and it helped to {}.\n", remedy(random));
  }
  return text;
}

std::string task_text(size_t number) {
  std::mt19937_64 random(number);
  return fmt::format("Task {}: {}. Say in one sentence what to do first.\n", number,
                     incident(random));
}

std::string answer_text(size_t number) {
  std::mt19937_64 random(number);
  return fmt::format("First {}.", remedy(random));
}

}  // namespace reprise::bench
