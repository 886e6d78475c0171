#include "bench/scenarios/towns.h"

#include <fmt/format.h>

#include <array>
#include <numeric>
#include <random>
#include <string_view>

namespace reprise::bench {
namespace {

constexpr size_t kTowns = 6;
using Choices = std::array<std::string_view, 8>;

struct Fact {
  std::string_view subject;
  std::string_view asking;
  Choices values;
};

constexpr Choices kTownNames = {"Ashford", "Brinley", "Corvale",   "Dunmore",
                                "Elmwick", "Fenholt", "Glenhaven", "Kestrel"};
constexpr std::array<Fact, 5> kFacts{{
    {"mayor", "Who", {"Alice", "Bruno", "Clara", "Diego", "Hannah", "Ivan", "Maya", "Oscar"}},
    {"main export",
     "What",
     {"wool", "salt", "copper", "honey", "timber", "glass", "cheese", "paper"}},
    {"mascot", "What", {"Fox", "Bear", "Owl", "Wolf", "Horse", "Eagle", "Rabbit", "Turtle"}},
    {"favourite sport",
     "What",
     {"rowing", "tennis", "cricket", "hockey", "boxing", "cycling", "rugby", "golf"}},
    {"flag colour",
     "What",
     {"green", "blue", "yellow", "purple", "orange", "black", "white", "pink"}},
}};

constexpr Choices kWho = {"Visitors", "Teachers",    "Farmers",  "Shopkeepers",
                          "Students", "Bus drivers", "Builders", "Older residents"};
constexpr Choices kDid = {
    "have asked for repairs to", "often gather near", "raised money for", "complain about",
    "wrote a guide to",          "like to walk past", "voted to extend",  "held a meeting about"};
constexpr Choices kWhat = {"the old bridge",      "the market hall",  "the public library",
                           "the railway station", "the harbour wall", "the clock tower",
                           "the primary school",  "the covered well"};
constexpr Choices kWhen = {"in early spring",    "after the last storm", "on most weekends",
                           "before the harvest", "during the holidays",  "in recent years",
                           "late in the day",    "at the end of winter"};

// The library's shuffle differs between platforms.
template <class List>
List shuffled(List list, std::mt19937& random) {
  for (size_t size = list.size(); size > 1; --size)
    std::swap(list[size - 1], list[random() % size]);
  return list;
}

std::string report(std::string_view town, std::vector<std::string> sentences, std::mt19937& random,
                   const std::function<bool(const std::string&)>& fits) {
  const auto any = [&](const Choices& choices) { return choices[random() % choices.size()]; };
  for (std::string text;;) {
    std::string longer = fmt::format("Report on the town of {}.\n", town);
    for (const std::string& sentence : sentences) longer += sentence + ' ';
    if (!text.empty() && !fits(longer)) return text;
    text = std::move(longer);
    const auto place = static_cast<ptrdiff_t>(random() % (sentences.size() + 1));
    std::string filler;
    for (const Choices* part : {&kWho, &kDid, &kWhat, &kWhen}) filler.append(any(*part)) += ' ';
    filler.back() = '.';
    sentences.insert(sentences.begin() + place, std::move(filler));
  }
}

}  // namespace

Towns make_towns(size_t seed, size_t questions,
                 const std::function<bool(const std::string&)>& fits) {
  std::mt19937 random(static_cast<uint32_t>(seed));
  const Choices names = shuffled(kTownNames, random);
  std::array<Fact, kFacts.size()> facts = kFacts;
  for (Fact& fact : facts) fact.values = shuffled(fact.values, random);
  const auto twin_of = [](size_t town) { return (town + 1) % kTowns; };

  Towns towns;
  for (size_t town = 0; town < kTowns; ++town) {
    std::vector<std::string> sentences{
        fmt::format("The ferry from {} sails to {}.", names[town], names[twin_of(town)])};
    for (const Fact& fact : facts)
      sentences.push_back(
          fmt::format("The {} of {} is {}.", fact.subject, names[town], fact.values[town]));
    towns.reports.push_back(report(names[town], shuffled(sentences, random), random, fits));
  }

  // Of each six questions, one asks for two facts, and one leads from one report to the next.
  std::array<size_t, kTowns * kFacts.size()> pairs{};
  std::iota(pairs.begin(), pairs.end(), 0);
  pairs = shuffled(pairs, random);
  for (size_t index = 0; index < std::min(questions, pairs.size()); ++index) {
    const size_t town = pairs[index] % kTowns;
    const size_t twin = twin_of(town);
    const auto& [subject, asking, values] = facts[pairs[index] / kTowns];
    TownQuestion question{fmt::format("{} is the {} of {}?", asking, subject, names[town]),
                          fmt::format("The {} of {} is", subject, names[town]),
                          {values[town]}};
    if (index % 6 == 2) {
      question.text =
          fmt::format("Name the {0} of {1} and the {0} of {2}.", subject, names[town], names[twin]);
      question.answers.push_back(values[twin]);
    } else if (index % 6 == 5) {
      question = {
          fmt::format("Name the town that the ferry from {} sails to, and the {} of that town.",
                      names[town], subject),
          fmt::format("The ferry from {} sails to", names[town]),
          {names[twin], values[twin]}};
    }
    towns.questions.push_back(std::move(question));
  }
  return towns;
}

}  // namespace reprise::bench
