#include <algorithm>
#include <map>
#include <utility>

#include "bench/scenarios/catalogue.h"
#include "bench/scenarios/scenarios.h"

namespace reprise::bench {
namespace {

// The first two are always at hand, and the others are the long tail.
constexpr size_t kCoreTools = 2;

const Json& name_of(const Json& tool) {
  return tool.at("function").at("name");
}

class ToolRequests {
 public:
  ToolRequests() : all_(tool_catalogue()), deferred_(all_) {
    for (size_t index = kCoreTools; index < all_.size(); ++index)
      deferred_[index]["defer_loading"] = true;
  }

  Json with_all(const Json& messages) const { return {{"messages", messages}, {"tools", all_}}; }

  Json with_deferred(const Json& messages) const {
    return {
        {"messages", messages}, {"tools", deferred_}, {"reprise", {{"tool_search", "message"}}}};
  }

  Json with_only(const Json& messages, const Json& names) const {
    Json tools = Json::array();
    for (const Json& tool : all_) {
      if (tools.size() < kCoreTools || std::ranges::count(names, name_of(tool)) > 0)
        tools.push_back(tool);
    }
    return {{"messages", messages}, {"tools", std::move(tools)}};
  }

 private:
  Json all_;
  Json deferred_;
};

Json opening_with(const Question& question) {
  return {chat_message("system", "You run the company's systems through tools."),
          chat_message("user", question.text)};
}

Json found_for(const Way& way, const Json& reply) {
  const Json record = way.client().get("/v1/cache/requests/" + reply.at("id").get<std::string>());
  return member_or(record.at("layout"), "tools", Json::array());
}

// A turn is two requests, before and after its call. The replies are written here, so that each
// way has the same ones.
template <class Make>
void converse(Way& way, size_t turns, Make make) {
  Json messages = {opening_with({}).front()};
  for (size_t turn = 0; turn < turns; ++turn) {
    const Question question = tool_question(turn);
    messages.push_back(chat_message("user", question.text));
    way.send(make(messages, turn));
    const Json call = {
        {"id", "call"},
        {"type", "function"},
        {"function", {{"name", question.tool}, {"arguments", dump_json({{"id", question.id}})}}}};
    messages.push_back({{"role", "assistant"}, {"tool_calls", Json::array({call})}});
    messages.push_back({{"role", "tool"}, {"tool_call_id", "call"}, {"content", "ok"}});
    way.send(make(messages, turn));
    messages.push_back(chat_message("assistant", "That is done."));
  }
}

void compare_ways(const ToolsOptions& options, const ToolRequests& requests, Json& report) {
  const auto run = [&](const char* name, auto make) {
    Way way(options.launch, name);
    try {
      converse(way, options.turns, make);
      way.add_to(report);
    } catch (const Refused& refused) {
      if (std::string_view(refused.what()).find("maximum context") == std::string::npos) throw;
      report["notes"].push_back(fmt::format("{} does not fit in the model's context.", name));
    }
  };
  // The client that swaps has the same retriever, and is lucky enough to get the needed tool too.
  std::vector<Json> found;
  {
    const Way way(options.launch, "retrieval");
    for (size_t turn = 0; turn < options.turns; ++turn) {
      Json body = requests.with_deferred(opening_with(tool_question(turn)));
      body["max_tokens"] = 0;
      found.push_back(found_for(way, way.client().post(kChatPath, body)));
      found.back().push_back(tool_question(turn).tool);
    }
  }
  run("all_tools", [&](const Json& messages, size_t) { return requests.with_all(messages); });
  run("swapped_at_top",
      [&](const Json& messages, size_t turn) { return requests.with_only(messages, found[turn]); });
  run("appended", [&](const Json& messages, size_t) { return requests.with_deferred(messages); });
}

bool calls_rightly(const Json& reply, const Question& question) {
  const Json& calls = member(reply.at("choices").front().at("message"), "tool_calls");
  return !calls.empty() && name_of(calls.front()) == question.tool &&
         member(Json::parse(calls.front().at("function").at("arguments").get<std::string>(),
                            nullptr, false),
                "id") == question.id;
}

void ask_questions(const ToolsOptions& options, const ToolRequests& requests, Json& report) {
  constexpr size_t kCallTokens = 64;
  const Way way(options.launch, "questions");
  const auto ask = [&](Json body) {
    body.update({{"max_tokens", kCallTokens},
                 {"temperature", 0},
                 {"tool_choice", "required"},
                 {"parallel_tool_calls", false}});
    return way.client().post(kChatPath, body);
  };
  std::map<std::string, size_t> counts;
  for (size_t number = 0; number < options.questions; ++number) {
    const Question question = tool_question(number);
    const Json reply = ask(requests.with_deferred(opening_with(question)));
    const Json top = requests.with_only(opening_with(question), found_for(way, reply));
    ++counts[question.reworded ? "reworded" : "plain"];
    if (std::ranges::count(top.at("tools"), Json(question.tool), name_of) == 0) continue;
    ++counts[question.reworded ? "reworded_found" : "plain_found"];
    counts["right_appended"] += calls_rightly(reply, question) ? 1 : 0;
    counts["right_up_front"] += calls_rightly(ask(top), question) ? 1 : 0;
  }
  report["notes"].push_back(fmt::format(
      "The needed tool was in the top five for {} of {} questions in the catalogue's words, and {} "
      "of {} in others.",
      counts["plain_found"], counts["plain"], counts["reworded_found"], counts["reworded"]));
  report["notes"].push_back(
      fmt::format("Of those {}, the model called it rightly {} times when it was appended, and {} "
                  "when up front.",
                  counts["plain_found"] + counts["reworded_found"], counts["right_appended"],
                  counts["right_up_front"]));
  report["questions"] = counts;
}

}  // namespace

Json run_tools(const ToolsOptions& options) {
  const ToolRequests requests;
  Json report = {{"model", options.launch.model}};
  if (options.turns > 0) compare_ways(options, requests, report);
  if (options.questions > 0) ask_questions(options, requests, report);
  return report;
}

}  // namespace reprise::bench
