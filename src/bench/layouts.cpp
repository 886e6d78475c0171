#include "bench/layouts.h"

#include <fmt/chrono.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <vector>

#include "base/clock.h"
#include "base/digest.h"
#include "bench/workload.h"

namespace reprise::bench {
namespace {

constexpr size_t kWarmRequests = 10;
constexpr size_t kHitTokens = 1024;
constexpr size_t kReplyTokens = 16;

enum class Part : uint8_t { kTimestamp, kRunId, kSkill, kDocuments, kSortedDocuments, kTask };

struct Layout {
  const char* name;
  std::vector<Part> parts;
  const char* opening;  // What its name says that it starts with.
};

std::array<Layout, 4> layouts() {
  using enum Part;
  return {{
      {"dynamic_first_cache_hostile", {kTimestamp, kRunId, kDocuments, kTask, kSkill}, "Time: "},
      {"stable_skill_first_cache_aware", {kSkill, kDocuments, kTask, kTimestamp}, "# Skill "},
      {"stable_skill_first_deterministic_sources", {kSkill, kSortedDocuments, kTask}, "# Skill "},
      {"dynamic_prefix_control", {kRunId, kSkill, kDocuments, kTask}, "Run: "},
  }};
}

// Retrieval finds three documents every time and two new ones, ranked differently each time.
std::string documents_text(size_t request, bool sorted) {
  std::array<size_t, 5> numbers = {10 + (2 * request), 1, 2, 11 + (2 * request), 3};
  std::ranges::rotate(numbers, numbers.begin() + static_cast<ptrdiff_t>(request % numbers.size()));
  if (sorted) std::ranges::sort(numbers);
  std::string text;
  for (const size_t number : numbers) text += document_text(number);
  return text;
}

std::string part_text(Part part, const std::string& skill, size_t request) {
  const std::chrono::sys_seconds time{
      std::chrono::seconds(unix_seconds() + static_cast<int64_t>(request))};
  // clang-format off
  switch (part) {
    case Part::kTimestamp: return fmt::format("Time: {:%FT%TZ}\n", time);
    case Part::kRunId: return fmt::format("Run: {}\n", random_hex(16));
    case Part::kDocuments: return documents_text(request, false);
    case Part::kSortedDocuments: return documents_text(request, true);
    case Part::kTask: return task_text(request);
    case Part::kSkill: break;
  }
  // clang-format on
  return skill;
}

// The cold prompt, then the warm ones. Each call has its own edition of the Skill, so that nothing
// is left in the server's cache from another layout or run.
std::vector<std::string> build_prompts(const Layout& layout, size_t rules) {
  const std::string edition = random_hex(12);
  const std::string skill = skill_text(edition, rules);
  std::vector<std::string> prompts(1 + kWarmRequests);
  for (size_t request = 0; request < prompts.size(); ++request) {
    std::string& prompt = prompts[request];
    for (const Part part : layout.parts)
      prompt += part_text(part, skill_text(edition, rules), request) + "\n";
    if (prompt.find(skill) == std::string::npos)
      throw Error("{}: the Skill's bytes changed", layout.name);
    if (!prompt.starts_with(layout.opening)) throw Error("{} does not start as named", layout.name);
  }
  return prompts;
}

Measurement ask(const Client& client, const std::string& prompt) {
  return client.measure(kChatPath, {{"messages", Json::array({chat_message("user", prompt)})},
                                    {"max_completion_tokens", kReplyTokens}});
}

struct SkillSize {
  size_t rules;
  size_t tokens;
};

// Two small requests tell what the server's tokenizer makes of our text.
SkillSize size_skill(const Client& client, size_t wanted_tokens) {
  constexpr size_t kSampleRules = 24;
  const auto tokens_with = [&](size_t rules) {
    return static_cast<double>(
        ask(client, build_prompts(layouts()[0], rules).back()).prompt_tokens);
  };
  if (client.context().value_or(SIZE_MAX) < 2 * kHitTokens) {
    throw Error("the server's context of {} tokens is too short; the layouts need {}",
                *client.context(), 2 * kHitTokens);
  }
  const double rest = tokens_with(0);
  // Longer rule numbers take about one token more.
  const double per_rule = (std::max(tokens_with(kSampleRules) - rest, 0.0) / kSampleRules) + 1;
  auto tokens = static_cast<double>(wanted_tokens);
  if (const auto context = client.context()) {
    tokens = std::min(tokens, (0.95 * static_cast<double>(*context)) - rest - kReplyTokens);
  }

  for (; tokens > 1.1 * kHitTokens; tokens *= 0.8) {
    const auto rules = static_cast<size_t>(tokens / per_rule);
    try {
      // A server that does not state its context shows it by refusing.
      if (!client.context()) tokens_with(rules + (rules / 50));
      return {rules, static_cast<size_t>(tokens)};
    } catch (const Refused& refusal) {
      if (refusal.status != 400) throw;
    }
  }
  throw Error("the server's context leaves no room for a Skill of more than {} tokens", kHitTokens);
}

Json run_layout(const Client& client, const Layout& layout, const std::vector<std::string>& prompts,
                const LayoutsOptions& options) {
  fmt::println(stderr, "Running {}", layout.name);
  const Measurement cold = ask(client, prompts.front());
  if (cold.cached_tokens >= kHitTokens) {
    throw Error("{}: the cold request hit the cache, so the comparison would be void", layout.name);
  }

  size_t hits = 0;
  bool reported = false;
  Totals sums;
  std::vector<double> total;
  for (const std::string& prompt : std::span(prompts).subspan(1)) {
    const Measurement warm = ask(client, prompt);
    reported |= warm.cached_tokens.has_value();
    hits += warm.cached_tokens >= kHitTokens ? 1 : 0;
    sums.add(warm);
    total.push_back(warm.total_ms);
  }
  const auto& [prompt_tokens, cached_tokens, output_tokens, ttft] = sums;
  const double cost = (static_cast<double>(prompt_tokens - cached_tokens) * options.input_price) +
                      (static_cast<double>(cached_tokens) * options.cached_price) +
                      (static_cast<double>(output_tokens) * options.output_price);
  return {{"warm_hits", hits},
          {"warm_requests", kWarmRequests},
          {"prompt_tokens", prompt_tokens},
          {"cached_tokens", cached_tokens},
          {"output_tokens", output_tokens},
          {"cached_tokens_reported", reported},
          {"ttft_ms", median(ttft)},
          {"total_ms", median(total)},
          {"cost", cost / 1e6},
          {"cold_ttft_ms", cold.ttft_ms}};
}

}  // namespace

Json run_layouts(const LayoutsOptions& options) {
  const Client client(options.target);
  const SkillSize skill = size_skill(client, options.skill_tokens);
  std::vector<std::vector<std::string>> prompts;
  for (const Layout& layout : layouts()) prompts.push_back(build_prompts(layout, skill.rules));

  Json report = {{"model", client.model()}, {"skill_tokens", skill.tokens}};
  for (size_t index = 0; const Layout& layout : layouts()) {
    report["layouts"][layout.name] = run_layout(client, layout, prompts[index++], options);
  }
  return report;
}

std::string layouts_table(const Json& report) {
  constexpr const char* kRow = "{:<42}{:>7}{:>8}{:>8}{:>10}{:>10}{:>11}\n";
  std::string table =
      fmt::format(kRow, "layout", "hits", "prompt", "cached", "TTFT ms", "total ms", "cost $");
  bool reported = false;
  for (const auto& [name, row] : report.at("layouts").items()) {
    const auto cell = [&](const char* key) { return fixed(row.at(key)); };
    table += fmt::format(kRow, name, fmt::format("{}/{}", cell("warm_hits"), kWarmRequests),
                         cell("prompt_tokens"), cell("cached_tokens"), cell("ttft_ms"),
                         cell("total_ms"), fixed(row.at("cost"), 6));
    reported |= row.at("cached_tokens_reported").get<bool>();
  }
  table += fmt::format(
      "\nA Skill of about {} tokens on {}. Tokens and cost are sums over the warm requests;\n"
      "times are medians. A hit is {} or more cached tokens.",
      report.at("skill_tokens").get<size_t>(), report.at("model").get<std::string>(), kHitTokens);
  const auto cost = [&](size_t index) {
    return report.at("layouts").at(layouts()[index].name).at("cost").get<double>();
  };
  if (reported && cost(0) > 0)
    table += fmt::format("\nWith the Skill first, the cost is {:.0f}% less.",
                         100 * (1 - (cost(1) / cost(0))));
  if (!reported)
    table += "\nThis server reports no cached tokens, so only the times tell of its cache.";
  return table;
}

}  // namespace reprise::bench
