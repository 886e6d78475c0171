#include "model/model.h"

#include <gtest/gtest.h>

#include "support/tiny_model.h"

namespace reprise::testing {
namespace {

TEST(Model, TheRepetitionPenaltyOfItsFileIsTheDefault) {
  const auto penalty = [](std::map<std::string, double> sampling) {
    return Model(TinyFile({.sampling = std::move(sampling)}).path()).sampling.repetition_penalty;
  };
  EXPECT_EQ(penalty({}), 1.0F);
  EXPECT_EQ(penalty({{"penalty_repeat", 1.25}}), 1.25F);
  EXPECT_EQ(penalty({{"penalty_repeat", 1.25}, {"penalty_last_n", 0}}), 1.0F);
  EXPECT_EQ(penalty({{"penalty_repeat", 0}}), 1.0F);
  const TinyFile windowed({.sampling = {{"penalty_repeat", 1.25}, {"penalty_last_n", 64}}});
  EXPECT_EQ(Model(windowed.path()).sampling.penalty_window, 64U);
}

}  // namespace
}  // namespace reprise::testing
