// The server's policy on traffic of several shapes, made from a seed.
#include "bench/trace.h"

#include <map>
#include <random>

#include "support/property.h"

namespace reprise::testing {
namespace {

using bench::Trace;

class Traffic {
 public:
  // The standard fixes this generator's output, and not that of its distributions.
  size_t below(size_t bound) { return random_() % bound; }

  Trace::Block extend(Trace::Block block, size_t count) {
    for (; count > 0; --count) {
      trace_.parents.push_back(block);
      block = static_cast<Trace::Block>(trace_.parents.size() - 1);
    }
    return block;
  }

  void ask(size_t time, Trace::Block block) {
    arrivals_.emplace(time, Trace::Prompt{extend(block, 1), true});
  }

  Trace finish() {
    for (const auto& [time, prompt] : arrivals_) trace_.prompts.push_back(prompt);
    return trace_;
  }

 private:
  std::mt19937 random_{1};  // NOLINT(cert-msc51-cpp,cert-msc32-c)
  Trace trace_;
  std::multimap<size_t, Trace::Prompt> arrivals_;
};

Trace skills_among_one_offs() {
  Traffic traffic;
  std::vector<Trace::Block> skills(200);
  for (Trace::Block& skill : skills) skill = traffic.extend(0, 5 + traffic.below(25));
  for (size_t time = 0; time < 3000; ++time) {
    const Trace::Block skill = skills[traffic.below(1 + traffic.below(skills.size()))];
    traffic.ask(time, time % 2 == 0 ? skill : traffic.extend(0, traffic.below(40)));
  }
  return traffic.finish();
}

Trace agents_that_finish() {
  Traffic traffic;
  for (size_t agent = 0; agent < 600; ++agent) {
    Trace::Block history = traffic.extend(0, 5 + traffic.below(15));
    for (size_t step = traffic.below(10), time = 10 * agent; step-- > 0;) {
      history = traffic.extend(history, traffic.below(5));
      traffic.ask(time += 1 + traffic.below(100), history);
    }
  }
  return traffic.finish();
}

Trace conversations_in_turn() {
  Traffic traffic;
  std::vector<Trace::Block> histories(50);
  for (size_t time = 0; time < 3000; ++time) {
    Trace::Block& history = histories[time % histories.size()];
    const bool is_new = history == 0 || traffic.below(25) == 0;
    history = is_new ? traffic.extend(0, 20) : traffic.extend(history, 1);
    traffic.ask(time, history);
  }
  return traffic.finish();
}

TEST(Policy, IsNeverMuchWorseThanLruAndFarBetterWhereLruIsWrong) {
  struct Case {
    Trace trace;
    size_t capacity;
    double gain;
  };
  for (const auto& [trace, tight, gain] :
       {Case{skills_among_one_offs(), 1500, 1.5}, Case{agents_that_finish(), 150, 1},
        Case{conversations_in_turn(), 1500, 3}}) {
    for (const size_t capacity : {tight / 2, tight, 2 * tight, 4 * tight, 16 * tight}) {
      const auto ours = static_cast<double>(bench::hits_by_default(trace, capacity));
      const auto lru = static_cast<double>(bench::hits_by_lru(trace, capacity));
      EXPECT_GE(ours, (capacity == tight ? gain : 0.99) * lru) << tight << " " << capacity;
    }
  }
}

// Any change to what eviction keeps shows here. One that gains moves these figures with it.
TEST(Policy, HasTheseHitsOnTheseTraces) {
  const auto hits = [](const Trace& trace, size_t tight) {
    std::vector<size_t> counts;
    for (const size_t capacity : {tight / 2, tight, 2 * tight})
      counts.push_back(bench::hits_by_default(trace, capacity));
    return counts;
  };
  EXPECT_EQ(hits(skills_among_one_offs(), 1500), (std::vector<size_t>{10030, 17476, 23574}));
  EXPECT_EQ(hits(agents_that_finish(), 150), (std::vector<size_t>{3724, 8124, 17414}));
  EXPECT_EQ(hits(conversations_in_turn(), 1500), (std::vector<size_t>{39030, 77914, 101452}));
}

TEST(Policy, NoneBeatsTheOptimumAndAllAgreeWithRoomForEverything) {
  EXPECT_TRUE(rc::check([] {
    Traffic traffic;
    std::vector<Trace::Block> ends{0};
    for (size_t time = any_in(1, 40); time > 0; --time) {
      ends.push_back(traffic.extend(any_of(ends), any_in(0, 4)));
      traffic.ask(time, ends.back());
    }
    const Trace trace = traffic.finish();
    const size_t capacity = any_in(1, 30);
    RC_ASSERT(bench::hits_by_default(trace, capacity) <= bench::hits_by_foresight(trace, capacity));
    RC_ASSERT(bench::hits_by_lru(trace, capacity) <= bench::hits_by_foresight(trace, capacity));
    RC_ASSERT(bench::hits_by_default(trace, 1000) == bench::hits_by_foresight(trace, 1000));
    RC_ASSERT(bench::hits_by_lru(trace, 1000) == bench::hits_by_foresight(trace, 1000));
  }));
}

}  // namespace
}  // namespace reprise::testing
