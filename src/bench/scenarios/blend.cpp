#include <algorithm>
#include <cmath>
#include <map>
#include <optional>

#include "base/text.h"
#include "bench/plot.h"
#include "bench/scenarios/scenarios.h"
#include "bench/scenarios/towns.h"

namespace reprise::bench {
namespace {

// The likeliest first tokens of a reply, with their log-probabilities.
using Odds = std::map<std::string, double>;

// Kullback-Leibler, in nats, with all tokens that either list lacks taken as one.
double divergence(const Odds& exact, const Odds& other) {
  constexpr double kLeast = 1e-6;
  double sum = 0;
  double exact_rest = 1;
  double other_rest = 1;
  for (const auto& [token, logprob] : exact) {
    const auto found = other.find(token);
    if (found == other.end()) continue;
    sum += std::exp(logprob) * (logprob - found->second);
    exact_rest -= std::exp(logprob);
    other_rest -= std::exp(found->second);
  }
  exact_rest = std::max(exact_rest, kLeast);
  return sum + (exact_rest * std::log(exact_rest / std::max(other_rest, kLeast)));
}

Json sourced_request(const Json& sources, const TownQuestion& question,
                     std::optional<size_t> share) {
  Json body = {
      {"messages",
       {chat_message("system", "Answer the question from the reports, in one short sentence."),
        chat_message("user", question.text), chat_message("assistant", question.lead)}},
      {"continue_final_message", true},
      {"reprise", {{"sources", sources}, {"source_order", "given"}}}};
  if (share)
    body["reprise"].update({{"reuse", "blend"}, {"recompute", static_cast<double>(*share) / 100}});
  return body;
}

struct Reply {
  bool needs_two;
  bool is_right;
  std::string text;
  Odds odds;
};

Reply ask(const Client& client, Json body, const TownQuestion& question) {
  const bool needs_two = question.answers.size() > 1;
  body.update({{"max_tokens", needs_two ? 20 : 4},
               {"temperature", 0},
               {"logprobs", true},
               {"top_logprobs", 20}});
  const Json choice = client.post(kChatPath, body).at("choices").at(0);
  Reply reply{needs_two, true, choice.at("message").at("content")};
  for (const std::string_view answer : question.answers)
    reply.is_right &= lowercase(reply.text).find(lowercase(answer)) != std::string::npos;
  if (const Json& tokens = choice.at("logprobs").at("content"); !tokens.empty()) {
    for (const Json& top : tokens.front().at("top_logprobs"))
      reply.odds[top.at("token")] = top.at("logprob");
  }
  return reply;
}

// One share, or with none the exact way.
struct Trial {
  void run(Way& way, const Json& sources, const std::vector<TownQuestion>& questions) {
    times.push_back(way.send(sourced_request(sources, questions.front(), share)).ttft_ms);
    for (size_t index = 0; index < questions.size(); ++index) {
      const TownQuestion& question = questions[index];
      Json body = sourced_request(sources, question, share);
      replies.push_back(ask(way.client(), body, question));
      if (index % 3 != 0 || index + 1 == questions.size()) continue;
      const TownQuestion& next = questions[index + 1];
      Json& messages = body["messages"];
      messages.back()["content"] = fmt::format("{} {}.", question.lead, question.answers.front());
      messages.push_back(chat_message("user", next.text));
      messages.push_back(chat_message("assistant", next.lead));
      next_turns.push_back(ask(way.client(), body, next).is_right);
    }
  }

  Json row(const Trial& exact) const {
    const auto mean = [&](std::optional<bool> needs_two, auto value) {
      double sum = 0;
      double count = 0;
      for (size_t i = 0; i < replies.size(); ++i) {
        if (needs_two && replies[i].needs_two != needs_two) continue;
        sum += value(replies[i], exact.replies[i]);
        ++count;
      }
      return sum / count;
    };
    const auto right = [](const Reply& own, const Reply&) { return own.is_right ? 100 : 0; };
    return {
        {"share", share ? Json(*share) : Json()},
        {"ttft_ms", median(times)},
        {"speedup", median(exact.times) / median(times)},
        {"right", mean({}, right)},
        {"right_of_one", mean(false, right)},
        {"right_of_two", mean(true, right)},
        {"right_in_next_turn", 100.0 * static_cast<double>(std::ranges::count(next_turns, true)) /
                                   static_cast<double>(next_turns.size())},
        {"same_reply",
         mean({}, [](const Reply& own,
                     const Reply& other) { return own.text == other.text ? 100 : 0; })},
        {"divergence", mean({}, [](const Reply& own, const Reply& other) {
           return divergence(other.odds, own.odds);
         })}};
  }

  std::optional<size_t> share;
  std::vector<double> times;
  std::vector<Reply> replies;
  std::vector<bool> next_turns;
};

void plot_shares(const BlendOptions& options, const Json& report) {
  const auto line = [&](const char* name, const char* key, bool is_noted) {
    Plot::Line result{name};
    for (const Json& row : report.at("shares")) {
      if (row.at("share").is_null()) continue;
      result.points.push_back({row.at("ttft_ms").get<double>() / 1000, row.at(key),
                               is_noted ? dump_json(row.at("share")) + "%" : ""});
    }
    return result;
  };
  constexpr const char* kTime = "Time to first token, s";
  write_plots(
      options.plot, "Six sources in a new order, by the share that is recomputed",
      {{kTime,
        "Right answers, %",
        {line("from one source", "right_of_one", true), line("from two", "right_of_two", false)}},
       {kTime, "KL divergence from exact, nats", {line("first token", "divergence", true)}}});
}

}  // namespace

Json run_blend(const BlendOptions& options) {
  Way way(options.launch, "blend");
  std::vector<Trial> trials;
  trials.reserve(options.shares.size() + 1);
  for (const size_t share : options.shares) trials.push_back({share});
  trials.emplace_back();  // Last, or the others would find its pages.

  for (size_t round = 0; round < options.rounds; ++round) {
    fmt::println(stderr, "Round {} of {}", round + 1, options.rounds);
    const Towns towns = make_towns(round, options.questions, [&](const std::string& text) {
      return way.client().tokenize({{"content", text}}).size() <= options.source_tokens;
    });
    const TownQuestion other{"What are these reports about?", "They"};
    for (const std::string& report : options.alone ? towns.reports : std::vector<std::string>())
      way.send(sourced_request(Json::array({report}), other, {}));
    if (!options.alone) way.send(sourced_request(towns.reports, other, {}));
    // No report keeps its place or the one before it.
    Json sources;
    for (const size_t index : {3, 5, 1, 4, 0, 2}) sources.push_back(towns.reports[index]);
    for (Trial& trial : trials) trial.run(way, sources, towns.questions);
  }

  Json report = {{"questions", options.rounds * options.questions},
                 {"source_tokens", options.source_tokens}};
  for (const Trial& trial : trials) report["shares"].push_back(trial.row(trials.back()));
  if (!options.plot.empty()) plot_shares(options, report);
  return report;
}

std::string blend_table(const Json& report) {
  constexpr const char* kRow = "{:<11}{:>17}{:>8}{:>9}{:>12}{:>6}{:>11}{:>15}{:>12}";
  std::string table = fmt::format(kRow, "recomputed", "first token, ms", "sooner", "right, %",
                                  "one source", "two", "next turn", "same reply, %", "divergence");
  for (const Json& row : report.at("shares")) {
    const auto cell = [&](const char* key, int digits) { return fixed(row.at(key), digits); };
    table += '\n' + fmt::format(kRow, row.at("share").is_null() ? "exact" : cell("share", 0) + "%",
                                cell("ttft_ms", 0), cell("speedup", 1), cell("right", 1),
                                cell("right_of_one", 1), cell("right_of_two", 1),
                                cell("right_in_next_turn", 1), cell("same_reply", 1),
                                cell("divergence", 4));
  }
  return table + fmt::format("\n{} questions", dump_json(report.at("questions")));
}

}  // namespace reprise::bench
