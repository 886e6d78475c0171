#include "cache/demand.h"

#include <algorithm>
#include <bit>
#include <cmath>

namespace reprise {
namespace {

// The kinds. A page that was used before is told by how often: twice, up to 4, 8, 16 times, or
// more. A new one is told by the turn of its conversation, and by how many came with it. At a fork,
// several sequences have left a prefix, as they do at the end of a Skill.
constexpr size_t kArriving = 0;
constexpr size_t kPartial = 1;
constexpr size_t kFork = 2;
constexpr size_t kReused = 3;
constexpr size_t kNew = 8;
constexpr size_t kTurns = 4;
constexpr size_t kSizes = 4;
static_assert(kNew + (kTurns * kSizes) == Demand::kKinds);

constexpr size_t kFamilies = 3;

size_t family_of(size_t kind) {
  if (kind == kFork) return 2;
  return kind >= kReused && kind < kNew ? 1 : 0;
}

size_t reused_kind(size_t uses) {
  return std::min<size_t>(kReused + std::bit_width(uses - 1) - 1, kNew - 1);
}

size_t new_kind(size_t earlier_turns, size_t new_pages) {
  const size_t size = std::min<size_t>(std::bit_width((new_pages - 1) / 2) + 1, 2 * kSizes - 1) / 2;
  return kNew + (kSizes * std::min<size_t>(std::bit_width(earlier_turns), kTurns - 1)) + size;
}

// Before anything is known: the share of a kind's pages that return in a band of age.
double prior_rate(size_t kind) {
  if (kind < kFork) return 0.0125;
  if (kind == kFork) return 0.6;
  if (kind < kNew) return 0.2 * static_cast<double>(kind - kReused + 2);
  const size_t turn = (kind - kNew) / kSizes;
  return turn > 0 ? 0.1 * static_cast<double>(turn + 1)
                  : 0.1 / std::pow(1.6, static_cast<double>(kind - kNew));
}

constexpr double kYoung = 16;

double band_start(size_t band) {
  return kYoung * (std::exp2(static_cast<double>(band) / 2) - 1);
}

struct Age {
  size_t band;
  double part;  // Of that band.
};

size_t band_of(uint64_t age, size_t bands) {
  const double scaled = 1 + (static_cast<double>(age) / kYoung);
  return std::min(static_cast<size_t>(std::ilogb(scaled * scaled)), bands - 1);
}

Age place_of(uint64_t age, size_t bands) {
  const size_t band = band_of(age, bands);
  const double start = band_start(band);
  return {band, std::min(1.0, (static_cast<double>(age) - start) / (band_start(band + 1) - start))};
}

// For each band: keep a page of that age for the best number of further bands, and divide the
// chance that it returns by the time that it is expected to stay.
template <size_t N>
std::array<double, N> hits_a_tick(const std::array<double, N>& rate) {
  constexpr size_t kLookAhead = 16;
  std::array<double, N> chance{};
  std::array<double, N> stay{};
  for (size_t band = 0; band < N; ++band) {
    chance[band] = -std::expm1(-rate[band]);
    stay[band] = chance[band] / rate[band] * (band_start(band + 1) - band_start(band));
  }
  std::array<double, N> best{};
  for (size_t first = 0; first < N; ++first) {
    double hits = 0;
    double time = 0;
    for (size_t band = first; band < std::min(N, first + kLookAhead); ++band) {
      time += (1 - hits) * stay[band];
      hits += (1 - hits) * chance[band];
      best[first] = std::max(best[first], hits / time);
    }
  }
  return best;
}

}  // namespace

Demand::Demand(size_t capacity, bool checkpointed)
    : capacity_(static_cast<double>(capacity)), checkpointed_(checkpointed) {}

void Demand::catch_up(uint64_t now) {
  now_ = std::max(now_, now);
}

PageUse Demand::arrive(const PageUse& parent, const std::optional<PageUse>& ghost) {
  if (!ghost) return {.last_used = ++now_, .kind = kArriving, .turn = parent.turn};
  close(*ghost, 1, true);
  return {.last_used = now_, .uses = ghost->uses, .kind = kArriving, .turn = ghost->turn};
}

void Demand::use(std::span<PageUse* const> path, bool last_is_partial) {
  ++now_;
  for (size_t first = 0, end = 0; first < path.size(); first = end) {
    const PageUse& mark = *path[first];
    while (end < path.size() && path[end]->last_used == mark.last_used &&
           path[end]->kind == mark.kind)
      ++end;
    close(mark, end - first, true);
  }

  const auto known = static_cast<size_t>(std::ranges::find(path, 0, &PageUse::uses) - path.begin());
  const size_t turns = known > 0 ? path[known - 1]->turn : 0;

  // The next turn may differ from this one in its last page, so the one before that counts too.
  constexpr size_t kEndPages = 2;
  std::array<size_t, kKinds> counts{};
  for (size_t index = 0; index < path.size(); ++index) {
    const size_t uses = std::min(path[index]->uses + 1, UINT16_MAX);
    const size_t left = path.size() - index;
    size_t kind = uses > 1 ? reused_kind(uses) : new_kind(turns, path.size() - known);
    const size_t next_uses = left > 1 ? path[index + 1]->uses + 1 : 1;
    if (uses >= next_uses + 2) kind = kFork;
    if (left == 1 && uses == 1 && last_is_partial && !checkpointed_) kind = kPartial;
    const size_t turn = left <= kEndPages ? std::min<size_t>(turns + 1, UINT8_MAX) : 0;
    *path[index] = {now_, static_cast<uint16_t>(uses), static_cast<uint8_t>(kind),
                    static_cast<uint8_t>(turn)};
    ++counts[kind];
  }
  for (size_t kind = 0; kind < kKinds; ++kind) {
    if (counts[kind] == 0) continue;
    kinds_[kind].away[now_] = counts[kind];
    kinds_[kind].pages += static_cast<double>(counts[kind]);
    kinds_[kind].sequences += 1;
  }
  constexpr uint64_t kFadeEvery = 200;
  if (++uses_ % kFadeEvery == 0) fade();
}

double Demand::worth(const PageUse& mark) {
  if (uses_ >= next_estimate_) estimate();
  size_t kind = mark.kind;
  if (kind == kArriving || kind >= kKinds)
    kind = mark.uses > 0 ? reused_kind(mark.uses + 1) : new_kind(mark.turn, SIZE_MAX);
  // What was learned of new pages says nothing of a sudden flood of them, so a fork has the benefit
  // of the doubt, until forks too are seen not to return.
  constexpr double kForkFavour = 16;
  return kinds_[kind].worth[band_of(now_ - std::min(now_, mark.last_used), kBands)] *
         (kind == kFork ? kForkFavour : 1);
}

bool Demand::is_fork(const PageUse& mark) {
  return mark.kind == kFork;
}

void Demand::close(const PageUse& mark, size_t pages, bool returned) {
  if (mark.kind >= kKinds) return;
  Kind& kind = kinds_[mark.kind];
  const auto away = kind.away.find(mark.last_used);
  if (away == kind.away.end()) return;
  pages = std::min(pages, away->second);
  const auto [band, part] = place_of(now_ - mark.last_used, kBands);
  const auto count = static_cast<double>(pages);
  kind.ended[band] += count;
  kind.reached[band] += count * part;
  if (returned) kind.returned[band] += count;
  away->second -= pages;
  if (away->second == 0) kind.away.erase(away);
}

// How many pages have been watched through each band.
Demand::ByAge Demand::exposure_of(const Kind& kind) const {
  ByAge ended = kind.ended;
  ByAge exposure = kind.reached;
  for (const auto& [last_used, pages] : kind.away) {
    const auto [band, part] = place_of(now_ - last_used, kBands);
    ended[band] += static_cast<double>(pages);
    exposure[band] += static_cast<double>(pages) * part;
  }
  double older = 0;
  for (size_t band = kBands; band-- > 0; older += ended[band]) exposure[band] += older;
  return exposure;
}

// Traffic changes, so old evidence counts for less.
void Demand::fade() {
  constexpr double kKept = 0.9;
  // Bounds the work of an estimate, and drops what another server on the same disk has evicted.
  constexpr size_t kMostAway = 16384;
  for (size_t index = 0; index < kKinds; ++index) {
    Kind& kind = kinds_[index];
    for (ByAge* counts : {&kind.ended, &kind.reached, &kind.returned}) {
      for (double& count : *counts) count *= kKept;
    }
    kind.pages *= kKept;
    kind.sequences *= kKept;
    while (kind.away.size() > kMostAway) {
      close({.last_used = kind.away.begin()->first, .kind = static_cast<uint8_t>(index)}, SIZE_MAX,
            false);
    }
  }
}

// Evidence is thin, because a sequence's pages all return together. So a kind's rate at an age
// starts from that of its family (new pages, reused ones, or forks), and the family's from its rate
// at the age before. The weights below are in sequences.
void Demand::estimate() {
  constexpr uint64_t kFirstUses = 64;
  constexpr uint64_t kEvery = 16;
  constexpr double kOwnWeight = 8;
  constexpr double kLeastTrend = 1e-6;
  next_estimate_ = uses_ + (uses_ < kFirstUses ? 1 : kEvery);

  // With no evidence, age matters only on the scale of the capacity.
  ByAge shape{};
  for (size_t band = 0; band < kBands; ++band)
    shape[band] = 1 - (capacity_ / (band_start(band) + kYoung + capacity_));

  std::array<ByAge, kKinds> exposure{};
  std::array<ByAge, kFamilies> returned{};
  std::array<ByAge, kFamilies> expected{};
  double pages = 1;
  double sequences = 1;
  for (size_t index = 0; index < kKinds; ++index) {
    const size_t family = family_of(index);
    exposure[index] = exposure_of(kinds_[index]);
    for (size_t band = 0; band < kBands; ++band) {
      returned[family][band] += kinds_[index].returned[band];
      expected[family][band] += exposure[index][band] * prior_rate(index) * shape[band];
    }
    pages += kinds_[index].pages;
    sequences += kinds_[index].sequences;
  }

  const std::array family_weights{0.3 * pages / sequences, 1.8 * pages / sequences, 3.0};
  std::array<ByAge, kFamilies> trend{};
  for (size_t family = 0; family < kFamilies; ++family) {
    const double weight = family_weights[family];
    double before = 1;
    for (size_t band = 0; band < kBands; ++band) {
      before = (returned[family][band] + (weight * before)) / (expected[family][band] + weight);
      before = std::max(before, kLeastTrend);
      trend[family][band] = before * shape[band];
    }
  }

  for (size_t index = 0; index < kKinds; ++index) {
    Kind& kind = kinds_[index];
    const double weight = kOwnWeight * (kind.pages + 1) / (kind.sequences + 1);
    ByAge rate = trend[family_of(index)];
    double seen = weight;
    double foreseen = weight;
    for (size_t band = 0; band < kBands; ++band) {
      rate[band] *= prior_rate(index);
      seen += kind.returned[band];
      foreseen += exposure[index][band] * rate[band];
    }
    for (size_t band = 0; band < kBands; ++band) {
      constexpr double kTypicalRate = 0.3;
      const double guess = rate[band] * seen / foreseen;
      const double guessed = weight / std::max(guess, kTypicalRate);
      rate[band] = (kind.returned[band] + (guessed * guess)) / (exposure[index][band] + guessed);
    }
    kind.worth = hits_a_tick(rate);
  }
}

}  // namespace reprise
