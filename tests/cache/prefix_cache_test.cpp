#include "cache/prefix_cache.h"

#include <cstring>
#include <list>
#include <set>

#include "base/error.h"
#include "support/fake_state.h"
#include "support/property.h"

namespace reprise::testing {
namespace {

// Drives a cache at random beside the naive model of one: a set of all that was ever computed.
class Comparison {
 public:
  explicit Comparison(size_t capacity, CheckpointShape checkpoints = {})
      : cache({kShape, checkpoints}, capacity) {}

  void act() {
    const size_t action = writers.empty() ? 0 : any_in(0, 3);
    if (action == 0) {
      open(any_query());
      return;
    }
    const auto writer =
        std::next(writers.begin(), static_cast<ptrdiff_t>(any_in(0, writers.size() - 1)));
    const Tokens more = any_tokens();
    if (action == 1) {
      writers.erase(writer);
    } else if (kShape.pages_for(writer->tokens.size() + more.size()) <=
               writer->lease->pages().size() + cache.available_pages()) {
      writer->append(more);
      computed.insert(writer->tokens);
    }
  }

  Tokens any_query() const {
    Tokens query =
        *std::next(computed.begin(), static_cast<ptrdiff_t>(any_in(0, computed.size() - 1)));
    query.resize(query.size() - std::min(query.size(), any_in(0, 5)));
    for (const Token token : any_tokens()) query.push_back(token);
    return query;
  }

  size_t longest_computed(const Tokens& query) const {
    size_t longest = 0;
    for (const Tokens& tokens : computed) longest = std::max(longest, common_prefix(tokens, query));
    return longest;
  }

  // A page for each distinct prefix that fills one, and for each end that nothing continues.
  size_t least_pages() const {
    std::set<Tokens> pages;
    for (auto at = computed.begin(); at != computed.end(); ++at) {
      for (size_t end = kSlots; end <= at->size(); end += kSlots)
        pages.emplace(at->data(), at->data() + end);
      const auto next = std::next(at);
      if (!at->empty() && (next == computed.end() || common_prefix(*at, *next) < at->size()))
        pages.insert(*at);
    }
    return pages.size();
  }

  PrefixCache cache;
  std::list<Writer> writers;
  std::set<Tokens> computed{{}};

 private:
  static Tokens any_tokens() {
    Tokens tokens(any_in(0, 7));
    for (Token& token : tokens) token = static_cast<Token>(any_in(0, 1));
    return tokens;
  }

  void open(const Tokens& query) {
    const PrefixCache::Match match = cache.match({query});
    size_t leased = 0;
    for (const Writer& writer : writers)
      leased = std::max(leased, common_prefix(writer.tokens, query) / kShape.tokens);
    RC_ASSERT(match.leased_pages == std::min(leased, match.tokens / kShape.tokens));
    const size_t cost = kShape.pages_for(match.matched) - leased;
    const size_t available = cache.available_pages();
    if (cost > available) return;
    RC_ASSERT(writers.emplace_back(cache, query).tokens.size() == match.matched);
    RC_ASSERT(cache.available_pages() == available - cost);
  }
};

TEST(PrefixCache, WithRoomItMatchesAllThatWasComputedAndStoresEachPrefixOnce) {
  EXPECT_TRUE(rc::check([] {
    Comparison both(1000);
    for (size_t steps = any_in(1, 120); steps > 0; --steps) {
      both.act();
      const Tokens query = both.any_query();
      RC_ASSERT(both.cache.match({query}).tokens == both.longest_computed(query));
      RC_ASSERT(std::ranges::all_of(both.writers, &Writer::intact));
    }
    both.writers.clear();
    RC_ASSERT(both.cache.used_pages() == both.least_pages());
  }));
}

TEST(PrefixCache, UnderEvictionEveryLeaseStillReadsItsOwnState) {
  EXPECT_TRUE(rc::check([] {
    Comparison both(any_in(1, 10));
    for (size_t steps = any_in(1, 200); steps > 0; --steps) {
      both.act();
      const Tokens query = both.any_query();
      RC_ASSERT(both.cache.match({query}).tokens <= both.longest_computed(query));
      RC_ASSERT(std::ranges::all_of(both.writers, &Writer::intact));
    }
    both.writers.clear();
    Writer everything(both.cache, {});
    everything.append(Tokens(both.cache.capacity_pages() * kSlots, 7));
    RC_ASSERT(everything.intact());
  }));
}

TEST(PrefixCache, ACheckpointIsFoundFromEveryPromptThatPassesItAndHoldsItsOwnState) {
  EXPECT_TRUE(rc::check([] {
    const bool roomy = any_in(0, 1) == 1;
    Comparison both(roomy ? 2000 : any_in(3, 20), kCheckpoints);
    std::set<Tokens> saved;
    for (size_t steps = any_in(1, 150); steps > 0; --steps) {
      both.act();
      if (!both.writers.empty() && any_in(0, 2) == 0) {
        both.writers.back().checkpoint();
        saved.insert(both.writers.back().tokens);
      }
      const Tokens query = both.any_query();
      Tokens last = query;
      while (!last.empty() && !saved.contains(last)) last.pop_back();
      const PrefixCache::Match match = both.cache.match({query});
      RC_ASSERT(match.tokens <= std::min(last.size(), match.matched));
      if (roomy) RC_ASSERT(match.tokens == last.size());

      const TokenSpan prefix = TokenSpan(query).first(match.tokens);
      const PrefixCache::State state = both.cache.read({prefix});
      RC_ASSERT(state.checkpoint.size() == (prefix.empty() ? 0U : 3U));
      for (PageId page : state.checkpoint) RC_ASSERT(*states_of(page) == state_of(prefix));
      RC_ASSERT(std::ranges::all_of(both.writers, &Writer::intact));
    }
    both.writers.clear();
    Writer everything(both.cache, {});
    everything.append(Tokens(both.cache.capacity_pages() * kSlots, 7));
    RC_ASSERT(everything.intact());
  }));
}

TEST(PrefixCache, WithRoomForEightCheckpointsEveryTurnOfFortyStaysNearOne) {
  constexpr size_t kTurn = 200;
  constexpr size_t kCheckpointPages = 2000;
  PrefixCache cache({kShape, {.fixed_bytes = kCheckpointPages * kShape.bytes}},
                    (40 * kTurn / kSlots) + (8 * kCheckpointPages));
  Tokens history;
  for (Token turn = 0; turn < 40; ++turn) {
    cache.read({history});
    Writer writer(cache, history);
    for (const size_t tokens : {kTurn - 30, size_t{29}, size_t{1}}) {
      writer.append(Tokens(tokens, turn));
      writer.checkpoint();
    }
    history = writer.tokens;
  }
  const auto turns_lost = [&](size_t turn) {
    return ((turn * kTurn) - cache.match({TokenSpan(history).first(turn * kTurn)}).tokens) / kTurn;
  };
  for (size_t turn = 0; turn < 39; ++turn) EXPECT_LE(turns_lost(turn), 10U) << turn;
  EXPECT_LE(turns_lost(39), 1U);
  EXPECT_EQ(turns_lost(40), 0U);
}

TEST(PrefixCache, ACheckpointThatCannotBeWrittenIsNotKept) {
  PrefixCache cache({kShape, kCheckpoints}, 10);
  Writer writer(cache, {});
  writer.append(Tokens(5, 1));
  EXPECT_THROW(writer.lease->add_checkpoint(1, [](PageTable) -> bool { throw Error("failed"); }),
               Error);
  writer.lease->add_checkpoint(1, [](PageTable) { return false; });
  EXPECT_EQ(cache.match({writer.tokens}).tokens, 0U);
}

TEST(PrefixCache, NamespacesShareThePoolAndNothingElse) {
  PrefixCache cache({kShape}, 4);
  const Tokens tokens(6, 1);
  Writer first(cache, tokens, "first");
  for (int salt = 0; salt < 100; ++salt) {
    Writer other(cache, tokens, std::to_string(salt));
    EXPECT_TRUE(other.tokens.empty());
    other.append(tokens);
    if (salt == 50) first.append(tokens);
  }
  EXPECT_TRUE(first.intact());
  EXPECT_EQ(cache.match({tokens, "first"}).tokens, 6U);
  EXPECT_EQ(cache.match({tokens, "99"}).tokens, 6U);
  EXPECT_EQ(cache.match({tokens, "98"}).tokens, 0U);
}

TEST(PrefixCache, RefusesToGrowWhenEveryPageIsLeased) {
  PrefixCache cache({kShape}, 1);
  Writer writer(cache, {});
  EXPECT_THROW(writer.append(Tokens(5, 1)), Error);
}

TEST(PrefixCache, WithoutReuseItKeepsNothing) {
  PrefixCache cache({kShape}, 4, false);
  {
    Writer writer(cache, {});
    writer.append(Tokens(6, 1));
    EXPECT_EQ(cache.match({writer.tokens}).tokens, 0U);
    EXPECT_TRUE(writer.intact());
  }
  EXPECT_EQ(cache.used_pages(), 0U);
}

}  // namespace
}  // namespace reprise::testing
