#include "compose/tool_index.h"

#include <gmock/gmock.h>

#include "support/property.h"

namespace reprise::testing {
namespace {

using ::testing::ElementsAre;

const std::vector<Tool>& indexed_tools() {
  static const std::vector<Tool> tools = [] {
    std::vector<Tool> all{
        {"cancelOrder", "Stops it."},
        {"crm.list_orders", "Gives them all."},
        {"forecast", "查询天气"},
        {"notify", {}, parse_json(R"({"properties": {"by": {"enum": ["pager", "mail"]}}})")},
        {"up_front", "Cancels an order."}};
    for (Tool& tool : std::span(all).first(4)) tool.loading = Tool::Loading::kDeferred;
    return all;
  }();
  return tools;
}

TEST(ToolIndex, FindsDeferredToolsByNameDescriptionAndParameters) {
  compose::ToolIndex index(indexed_tools());
  EXPECT_THAT(index.search("Please cancel my orders", 5),
              ElementsAre("cancelOrder", "crm.list_orders"));
  EXPECT_THAT(index.search("cancelling the order", 1), ElementsAre("cancelOrder"));
  EXPECT_THAT(index.search("明天的天气", 5), ElementsAre("forecast"));
  EXPECT_THAT(index.search(std::string(9000, 'x') + " my pager", 5), ElementsAre("notify"));
  EXPECT_THAT(index.search("What is it?", 5), ElementsAre());
}

TEST(ToolIndex, NoTextIsTakenForAQuerysSyntax) {
  compose::ToolIndex index(indexed_tools());
  EXPECT_TRUE(rc::check([&] {
    const std::string noise = any_text(
        {"\"", "*", "NOT", "NEAR(", "^", "-", ":", " ", "é", "…", std::string(1, '\0')}, 9);
    RC_ASSERT(index.search(noise + " pager " + noise, 5) == std::vector<std::string>{"notify"});
  }));
}

}  // namespace
}  // namespace reprise::testing
