#include "cache/prefix_cache.h"

#include <cstring>
#include <list>
#include <set>

#include "base/error.h"
#include "support/property.h"

namespace reprise::testing {
namespace {

constexpr size_t kSlots = 4;
constexpr PageShape kShape{kSlots, kSlots * sizeof(uint64_t)};

// The "state" of a position is a hash of all tokens up to it, as real state is.
uint64_t state_of(TokenSpan prefix) {
  uint64_t hash = 1;
  for (const Token token : prefix) hash = (hash * 1'000'003) + static_cast<uint64_t>(token) + 1;
  return hash;
}

struct Writer {
  Writer(PrefixCache& cache, const Tokens& prompt) : lease(cache.acquire(prompt)), tokens(prompt) {
    tokens.resize(lease->length());
  }

  uint64_t& slot(size_t position) const {
    return reinterpret_cast<uint64_t*>(lease->pages()[position / kSlots])[position % kSlots];
  }

  void append(TokenSpan more) {
    lease->reserve(tokens.size() + more.size());
    for (const Token token : more) {
      tokens.push_back(token);
      slot(tokens.size() - 1) = state_of(tokens);
    }
    lease->commit(more);
  }

  bool intact() const {
    for (size_t i = 0; i < tokens.size(); ++i) {
      if (slot(i) != state_of(TokenSpan(tokens).first(i + 1))) return false;
    }
    return lease->length() == tokens.size();
  }

  std::unique_ptr<PrefixCache::Lease> lease;
  Tokens tokens;
};

void store(PrefixCache& cache, const Tokens& tokens) {
  Writer writer(cache, tokens);
  writer.append(TokenSpan(tokens).subspan(writer.tokens.size()));
}

// Drives a cache at random beside the naive model of one: a set of all that was ever computed.
class Comparison {
 public:
  explicit Comparison(size_t capacity) : cache(kShape, capacity) {}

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
    const PrefixCache::Match match = cache.match(query);
    const size_t cost = kShape.pages_for(match.tokens) - match.leased_pages;
    const size_t available = cache.available_pages();
    if (cost > available) return;
    RC_ASSERT(writers.emplace_back(cache, query).tokens.size() == match.tokens);
    RC_ASSERT(cache.available_pages() == available - cost);
  }
};

TEST(PrefixCache, WithRoomItMatchesAllThatWasComputedAndStoresEachPrefixOnce) {
  EXPECT_TRUE(rc::check([] {
    Comparison both(1000);
    for (size_t steps = any_in(1, 120); steps > 0; --steps) {
      both.act();
      const Tokens query = both.any_query();
      RC_ASSERT(both.cache.match(query).tokens == both.longest_computed(query));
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
      RC_ASSERT(both.cache.match(query).tokens <= both.longest_computed(query));
      RC_ASSERT(std::ranges::all_of(both.writers, &Writer::intact));
    }
    both.writers.clear();
    Writer everything(both.cache, {});
    everything.append(Tokens(both.cache.capacity_pages() * kSlots, 7));
    RC_ASSERT(everything.intact());
  }));
}

TEST(PrefixCache, EvictsTheLeastRecentlyUsedFromItsEnd) {
  PrefixCache cache(kShape, 4);
  const Tokens first(8, 1);
  const Tokens second(8, 2);
  store(cache, first);
  store(cache, second);
  store(cache, first);
  store(cache, Tokens(4, 3));
  EXPECT_EQ(cache.match(first).tokens, 8U);
  EXPECT_EQ(cache.match(second).tokens, 4U);
}

TEST(PrefixCache, RefusesToGrowWhenEveryPageIsLeased) {
  PrefixCache cache(kShape, 1);
  Writer writer(cache, {});
  EXPECT_THROW(writer.append(Tokens(5, 1)), Error);
}

TEST(PrefixCache, WithoutReuseItKeepsNothing) {
  PrefixCache cache(kShape, 4, false);
  {
    Writer writer(cache, {});
    writer.append(Tokens(6, 1));
    EXPECT_EQ(cache.match(writer.tokens).tokens, 0U);
    EXPECT_TRUE(writer.intact());
  }
  EXPECT_EQ(cache.used_pages(), 0U);
}

}  // namespace
}  // namespace reprise::testing
