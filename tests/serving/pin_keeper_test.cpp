#include "serving/pin_keeper.h"

#include <gmock/gmock.h>

#include <set>

namespace reprise::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;

// Pages of ten tokens, and a quota of twenty.
class MarkerPins : public ::testing::Test {
 protected:
  void send(Token token, size_t length, const std::vector<MarkedPrefix>& marked,
            const char* tenant = "") {
    const Tokens tokens(length, token);
    keeper.mark(tenant, {tokens, tenant}, marked, now);
  }

  std::multiset<size_t> pinned() const {
    std::multiset<size_t> lengths;
    for (const auto& [id, pin] : pins) {
      if (pin.until > now) lengths.insert(pin.tokens.size());
    }
    return lengths;
  }

  int64_t now = 1000;
  std::map<std::string, Pin> pins;
  PinKeeper keeper{{.page = {10, 8}}, 20, [this](const Pin& pin) { pins[pin.id] = pin; }};
};

TEST_F(MarkerPins, LastTheirLifetimeFromTheLastHitWithOrWithoutAMarker) {
  send(1, 100, {{25, 3600}, {95, 300}});
  now += 299;
  send(1, 100, {});
  now += 299;
  send(1, 90, {});
  EXPECT_THAT(pinned(), ElementsAre(25, 95));
  now += 10;
  EXPECT_THAT(pinned(), ElementsAre(25));
  now += 3600;
  send(1, 100, {});
  EXPECT_THAT(pinned(), IsEmpty());
}

TEST_F(MarkerPins, MoveOnWithAnAgentAndCountSharedPagesOnce) {
  for (size_t length = 100; length < 190; ++length) send(1, length, {{55, 300}, {length - 1, 300}});
  EXPECT_THAT(pinned(), ElementsAre(55, 188));
  send(1, 300, {{55, 300}, {299, 300}});
  EXPECT_THAT(pinned(), ElementsAre(55, 188));
}

TEST_F(MarkerPins, KeepTheirQuotaAgainstLaterOnesButGiveWayToHandles) {
  send(1, 151, {{150, 300}});
  send(2, 101, {{100, 300}});
  send(2, 111, {{110, 300}}, "other");
  EXPECT_THAT(pinned(), ElementsAre(110, 150));
  EXPECT_TRUE(keeper.pin_handle("", {"handle", "", Tokens(120, 3), now + 60}, now));
  EXPECT_FALSE(keeper.pin_handle("", {"another", "", Tokens(120, 4), now + 60}, now));
  EXPECT_THAT(pinned(), ElementsAre(110, 120));
}

}  // namespace
}  // namespace reprise::testing
