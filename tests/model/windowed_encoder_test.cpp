#include "model/windowed_encoder.h"

#include <algorithm>

#include "model/model.h"
#include "support/property.h"
#include "support/tiny_model.h"

namespace reprise::testing {
namespace {

// The tiny model joins tildes in pairs from the left, so a wrong cut in a run of them shows.
class Windows : public ::testing::Test {
 protected:
  Windows() {
    for (Token token = 0; std::cmp_less(token, model.tokenizer.size()); ++token)
      pieces.push_back(model.tokenizer.piece(token));
  }

  // As SentencePiece does with `adds_space`, and as a vocabulary without the byte 4 does.
  Tokens whole(std::string_view text, bool adds_space) const {
    Tokens tokens = model.tokenizer.encode((adds_space ? " " : "") + std::string(text));
    std::erase(tokens, 4);
    return tokens;
  }

  Tokens windowed(std::string_view text, bool adds_space) {
    const auto encode = [&](std::string_view part) {
      largest = std::max(largest, part.size());
      return whole(part, adds_space);
    };
    Tokens tokens;
    WindowedEncoder{encode, pieces, adds_space, kWindow}.append(text, tokens);
    return tokens;
  }

  static constexpr size_t kWindow = 701;
  TinyFile file;
  Model model{file.path()};
  std::vector<std::string> pieces;
  size_t largest = 0;
};

TEST_F(Windows, AnyTextHasTheTokensThatItHasWhole) {
  EXPECT_TRUE(rc::check([&] {
    const std::string text =
        any_text({"~", "~~~", "a", "\n", "é", "🙂", "\4", std::string(301, '~'),
                  std::string(400, ' '), std::string(500, '\4')},
                 40);
    const bool adds_space = any_in(0, 1) == 1;
    RC_ASSERT(windowed(text, adds_space) == whole(text, adds_space));
  }));
}

TEST_F(Windows, OneLongWordNeedsNoLargerWindow) {
  for (const std::string_view unit : {"a", "~", " ", "\n", "7", "東", "a\4"}) {
    std::string text = "\n";
    while (text.size() < 20 * kWindow) text += unit;
    for (const bool adds_space : {false, true})
      EXPECT_EQ(windowed(text, adds_space), whole(text, adds_space)) << unit;
    EXPECT_LE(largest, kWindow + 1) << unit;
  }
}

}  // namespace
}  // namespace reprise::testing
