#include <algorithm>
#include <fstream>
#include <random>
#include <thread>

#include "bench/scenarios/scenarios.h"
#include "bench/workload.h"

namespace reprise::bench {
namespace {

std::string skill_name(size_t number) {
  return fmt::format("triage-{:03}", number);
}

// The same four documents for a Skill each time, in the order of a retriever's changing scores.
Json retrieve(size_t skill, size_t request) {
  constexpr size_t kDocuments = 4;
  std::vector<Json> sources;
  for (size_t number = skill * kDocuments; number < (skill + 1) * kDocuments; ++number)
    sources.push_back({{"id", number}, {"text", document_text(number)}});
  std::ranges::shuffle(sources, std::mt19937_64(request));
  return sources;
}

// The app chooses the Skill, and fills in a template that has its context first.
Json naive_request(const std::string& skill, const Json& sources, size_t request) {
  std::string system;
  for (const Json& source : sources) system += source.at("text").get<std::string>() + '\n';
  return {{"messages",
           {chat_message("system", system + skill), chat_message("user", task_text(request))}}};
}

void write_skills(const std::vector<std::string>& texts, const std::filesystem::path& folder) {
  for (size_t number = 0; number < texts.size(); ++number) {
    std::filesystem::create_directory(folder / skill_name(number));
    std::ofstream(folder / skill_name(number) / "SKILL.md")
        << fmt::format("---\nname: {}\ndescription: Triages incidents in region {}.\n---\n{}",
                       skill_name(number), number, texts[number]);
  }
}

// Where the Skill ends in a prompt: the client's own system prompt comes next.
size_t skill_end(const Way& way, const Json& field) {
  const auto with = [&](const char* system) {
    return way.client().tokenize(
        {{"messages", {chat_message("system", system), chat_message("user", "?")}},
         {"reprise", field}});
  };
  return common_prefix(with("a"), with("1"));
}

}  // namespace

Json run_skills(const SkillsOptions& options) {
  Json report = {{"model", options.launch.model}};
  const size_t requests = options.skills * options.rounds;
  std::vector<std::string> texts;
  size_t skill_tokens = 0;
  {
    Way way(options.launch, "sources_first");
    for (size_t number = 0; number < options.skills; ++number) {
      texts.push_back(way.rules(skill_name(number), options.skill_tokens));
      skill_tokens += way.client().tokenize({{"content", texts.back()}}).size();
    }
    for (size_t request = 0; request < requests; ++request) {
      const size_t skill = request % options.skills;
      way.send(naive_request(texts[skill], retrieve(skill, request), request));
    }
    way.add_to(report);
  }

  const TemporaryFolder folder(options.launch.cache_folder);
  write_skills(texts, folder.path());
  Way way(options.launch, "composed", {"--skills", folder.path()});
  constexpr std::string_view kWarm = "skills: warm, idle=";
  while (way.log().find(kWarm) == std::string::npos) {
    way.client().get("/health");
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
  }
  const size_t idle = std::stoul(way.log().substr(way.log().find(kWarm) + kWarm.size()));
  size_t cold = 0;
  for (size_t request = 0; request < requests; ++request) {
    const size_t skill = request % options.skills;
    const Json field = {{"skills", Json::array({skill_name(skill)})},
                        {"sources", retrieve(skill, request)}};
    const Measurement run = way.send(
        {{"messages",
          {chat_message("system", "Follow the Skill."), chat_message("user", task_text(request))}},
         {"reprise", field}});
    // A model with checkpoints resumes one token sooner.
    cold += run.cached_tokens.value_or(0) + 1 < skill_end(way, field) ? 1 : 0;
  }
  way.add_to(report);
  report.update({{"skill_tokens", skill_tokens}, {"idle_tokens", idle}, {"cold_requests", cold}});
  report["notes"] = {
      fmt::format("The Skills have {} tokens. With their list, {} were computed while idle, and {} "
                  "requests computed any of them again.",
                  skill_tokens, idle, cold)};
  return report;
}

}  // namespace reprise::bench
