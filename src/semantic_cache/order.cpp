#include "semantic_cache/order.h"

#include <algorithm>
#include <cmath>
#include <iterator>
#include <span>

namespace reprise::semantic {
namespace {

// A word's place in each text.
struct Link {
  size_t a;
  size_t b;
};

// Links the longest common runs first, so that a repeated word is told apart by its neighbours.
std::vector<Link> link_words(std::span<const Word> a, std::span<const Word> b) {
  struct Run {
    Link first;
    size_t size;
    double drift;
  };
  std::vector<Run> runs;
  for (size_t i = 0; i < a.size(); ++i) {
    for (size_t j = 0; j < b.size(); ++j) {
      size_t size = 0;
      while (i + size < a.size() && j + size < b.size() && a[i + size].stem == b[j + size].stem)
        ++size;
      const double drift = (static_cast<double>(i) / static_cast<double>(a.size())) -
                           (static_cast<double>(j) / static_cast<double>(b.size()));
      if (size > 0) runs.push_back({{i, j}, size, std::abs(drift)});
    }
  }
  std::ranges::stable_sort(runs, {},
                           [](const Run& run) { return std::pair(~run.size, run.drift); });
  std::vector<Link> links;
  std::vector<bool> taken_a(a.size());
  std::vector<bool> taken_b(b.size());
  for (const Run& run : runs) {
    const auto [i, j] = run.first;
    for (size_t k = 0; k < run.size && !taken_a[i + k] && !taken_b[j + k]; ++k) {
      taken_a[i + k] = taken_b[j + k] = true;
      links.push_back({i + k, j + k});
    }
  }
  std::ranges::sort(links, {}, &Link::a);
  return links;
}

class Alignment {
 public:
  Alignment(std::span<const Word> a, std::span<const Word> b)
      : a_(a), b_(b), links_(link_words(a, b)) {
    std::ranges::copy_if(links_, std::back_inserter(content_),
                         [&](Link link) { return a[link.a].kind != Word::Kind::kGrammar; });
  }

  // The share of the words that only one text has.
  double novelty() const {
    return 1 -
           (2 * static_cast<double>(links_.size()) / static_cast<double>(a_.size() + b_.size()));
  }

  bool moves_names() const {
    std::vector<size_t> places;
    for (const Link link : links_) {
      if (a_[link.a].kind == Word::Kind::kName && b_[link.b].kind == Word::Kind::kName)
        places.push_back(link.b);
    }
    return !std::ranges::is_sorted(places);
  }

  // Whether a direction is reversed, as in "to Rome" and "from Rome".
  bool turns_direction() const {
    return std::ranges::any_of(content_, [&](Link link) {
      const std::string_view one = beside(a_, link.a, -1);
      const std::string_view other = beside(b_, link.b, -1);
      return one != other && (one == "from" || other == "from") &&
             is_among(one == "from" ? other : one, "to into");
    });
  }

  // Two words stand side by side the other way round, or each has the other's neighbour.
  bool trades_places() const {
    for (auto x = content_.begin(); x != content_.end(); ++x) {
      for (auto y = x + 1; y != content_.end(); ++y) {
        const auto have_traded = [&](int side) {
          return beside(a_, x->a, side) == beside(b_, y->b, side) &&
                 beside(a_, y->a, side) == beside(b_, x->b, side);
        };
        if (x->b > y->b &&
            ((x->a + 1 == y->a && x->b == y->b + 1) || have_traded(-1) || have_traded(1)))
          return true;
      }
    }
    return false;
  }

  // Two words have changed sides around a third.
  bool mirrors() const {
    return std::ranges::any_of(links_, [&](Link pivot) {
      return std::ranges::any_of(content_,
                                 [&](Link x) { return x.a < pivot.a && x.b > pivot.b; }) &&
             std::ranges::any_of(content_, [&](Link x) { return x.a > pivot.a && x.b < pivot.b; });
    });
  }

  // More has moved than one end to the other, or "the capital of France" to "France's capital".
  bool shuffles() const {
    size_t steps_back = 0;
    for (size_t i = 1; i < content_.size(); ++i) {
      const Link x = content_[i - 1];
      const Link y = content_[i];
      const bool is_genitive = (x.b == y.b + 1 && beside(a_, x.a, 1) == "of") ||
                               (x.a + 1 == y.a && beside(b_, y.b, 1) == "of");
      steps_back += x.b > y.b && !is_genitive ? 1 : 0;
    }
    return steps_back > 1 || (steps_back == 1 && content_.back().b > content_.front().b);
  }

 private:
  static std::string_view beside(std::span<const Word> words, size_t at, int side) {
    at += static_cast<size_t>(side);
    return at < words.size() ? std::string_view(words[at].text) : "";
  }

  std::span<const Word> a_, b_;
  std::vector<Link> links_;
  std::vector<Link> content_;
};

}  // namespace

// A rewording that moves words needs new ones around them. The fewer there are, the less may move.
bool differ_in_order(std::vector<Word> a, std::vector<Word> b) {
  constexpr double kToShuffle = 0.15;
  constexpr double kToMirror = 0.25;
  for (std::vector<Word>* words : {&a, &b}) {
    std::erase_if(*words, [](const Word& word) {
      return word.kind != Word::Kind::kName &&
             is_among(word.text, "a an the is are be do does s it that please");
    });
  }
  if (a.empty() || b.empty()) return false;
  const Alignment alignment(a, b);
  return alignment.moves_names() || alignment.turns_direction() || alignment.trades_places() ||
         (alignment.novelty() < kToMirror && alignment.mirrors()) ||
         (alignment.novelty() < kToShuffle && alignment.shuffles());
}

}  // namespace reprise::semantic
