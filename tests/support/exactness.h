// Checks of the rule that each of our own engines keeps: a token's logits have the same bits,
// however its sequence is cut into steps and whatever runs beside it.
#pragma once

#include <algorithm>
#include <list>

#include "support/driver.h"
#include "support/property.h"
#include "support/tiny_model.h"

namespace reprise::testing {

/// For each token, the largest difference between its logits, in ascending order.
inline std::vector<float> sorted_differences(std::span<const float> a, std::span<const float> b) {
  std::vector<float> differences;
  for (size_t at = 0; at < a.size(); at += kTinyVocabulary) {
    differences.push_back(
        largest_difference(a.subspan(at, kTinyVocabulary), b.subspan(at, kTinyVocabulary)));
  }
  std::ranges::sort(differences);
  return differences;
}

/// A property: sequences that are batched, restored and given drafts on `engine` get the bits that
/// they get on `alone`.
inline void check_any_batches(Engine& engine, Engine& alone, size_t longest) {
  std::vector<Tokens> prompts;
  std::list<Driver> drivers;
  for (size_t count = any_in(1, 3); count > 0; --count) {
    prompts.push_back(random_tokens(any_in(1, count == 1 ? longest : longest * 4 / 15), count));
    drivers.emplace_back(engine, prompts.back());
  }
  while (std::ranges::any_of(drivers, &Driver::remaining)) {
    std::vector<Slice> slices;
    for (Driver& driver : drivers) {
      if (any_in(0, 5) == 0) {
        driver.save();
        driver.leave();
        driver.come_back();
      }
      const size_t count = std::min(any_of<size_t>({1, 2, 5, 80}), driver.remaining());
      if (count == 0) continue;
      slices.push_back(any_in(0, 1) == 0 ? driver.take(count)
                                         : driver.draft(count, any_in(1, count)));
    }
    engine.step(slices);
  }
  for (size_t index = 0; const Driver& driver : drivers)
    RC_ASSERT(same_bits(driver.logits(), Driver(alone, prompts[index++]).finish()));
}

/// A property: a snapshot anywhere within a step resumes with the same bits.
inline void check_snapshots(Engine& engine, size_t unit) {
  const std::vector<float> expected = Driver(engine, random_tokens(4 * unit, 1)).finish();
  std::array drivers = {Driver(engine, random_tokens(4 * unit, 1)),
                        Driver(engine, random_tokens(4 * unit, 1))};
  std::vector<Slice> slices;
  for (Driver& driver : drivers) {
    driver.run(unit);
    driver.save_within(slices.emplace_back(driver.take(2 * unit)), any_in(unit + 1, 3 * unit));
  }
  engine.step(slices);
  for (Driver& driver : drivers) {
    RC_ASSERT(same_bits(driver.finish(), expected));
    driver.leave();
    driver.come_back();
    RC_ASSERT(same_bits(driver.finish(), expected));
  }
}

/// A trimmed page holds nothing of later tokens, and all of its own.
inline void expect_clean_trim(Engine& engine) {
  const Tokens tokens = random_tokens(14, 1);
  Driver longer(engine, tokens);
  Driver exact(engine, tokens);
  const std::vector<float> expected = longer.finish();
  exact.run(9);
  EXPECT_TRUE(longer.trimmed_page(9) == exact.trimmed_page(9));
  EXPECT_TRUE(same_bits(exact.finish(), expected));
}

/// The draft head's logits depend only on the tokens, and asking it changes none of the model's.
inline void expect_exact_head(Engine& engine, Engine& headless) {
  const Tokens tokens = random_tokens(80, 1);
  const auto two_guesses = [&](Driver& driver) {
    const std::vector<float> first = driver.ask_head(tokens[70]);
    return std::pair(first, driver.ask_head(3, 1));
  };
  Driver cold(engine, tokens);
  cold.run(70);
  const auto expected = two_guesses(cold);
  EXPECT_FALSE(same_bits(expected.first, expected.second));

  Driver warm(engine, tokens);
  warm.run(61);
  warm.ask_head(5);
  warm.save();
  warm.leave();
  warm.come_back();
  Driver other(engine, random_tokens(4, 2));
  for (const size_t right : {6, 3}) engine.step(std::array{other.take(2), warm.draft(8, right)});
  EXPECT_TRUE(two_guesses(warm) == expected);
  EXPECT_TRUE(same_bits(warm.finish(), Driver(headless, tokens).finish()));
}

/// A slice that wants only its last logits gets the bits of one that wants all.
inline void expect_same_last_logits(Engine& engine, size_t step) {
  Driver all(engine, random_tokens(3 * step, 1));
  Driver last(engine, random_tokens(3 * step, 1));
  for (const size_t wanted : {0, 2, 1}) {
    Slice slice = last.take(step);
    slice.outputs = wanted;
    slice.logits = slice.logits.last(wanted * kTinyVocabulary);
    engine.step({&slice, 1});
    const Slice whole = all.take(step);
    engine.step({&whole, 1});
    EXPECT_TRUE(same_bits(slice.logits, whole.logits.last(slice.logits.size())));
  }
}

}  // namespace reprise::testing
