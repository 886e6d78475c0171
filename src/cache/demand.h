// How likely an idle page is to be wanted again, learned from the traffic. RAM and disk both evict
// by it.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <span>

namespace reprise {

/// What a tier remembers of a page's use, also for a while after evicting it.
struct PageUse {
  /// In ticks of `Demand::now`.
  uint64_t last_used = 0;
  uint16_t uses = 0;
  /// Pages that are expected to behave alike are of one kind.
  uint8_t kind = 0;
  /// If the page ended a sequence, the number of that turn in its conversation. Otherwise 0.
  uint8_t turn = 0;
};

/// For each kind of page, it measures how many return at each age, whether they were still cached
/// or only remembered. A page's worth is then the most hits for each tick of the clock that keeping
/// it can be expected to bring. The clock ticks for each page that was never seen before.
class Demand {
 public:
  static constexpr size_t kKinds = 24;

  /// `capacity` is the tier's, in pages. A model that is `checkpointed` can resume within a page
  /// only if it has that page, so there a partly filled one is worth no less.
  Demand(size_t capacity, bool checkpointed);

  uint64_t now() const { return now_; }
  /// Advances the clock of a tier that other servers use too.
  void catch_up(uint64_t now);

  /// The mark of a page that comes into the tier while its sequence still runs.
  PageUse arrive(const PageUse& parent, const std::optional<PageUse>& ghost);
  /// Renews the marks of a sequence's pages, from the first, when it has ended.
  void use(std::span<PageUse* const> path, bool last_is_partial);
  /// The page is no longer remembered, so its return would go unnoticed.
  void forget(const PageUse& mark) { close(mark, 1, false); }

  double worth(const PageUse& mark);

  /// A shared prefix rarely ends where a page does. So the only page left after this one is wanted
  /// as much as it is.
  static bool is_fork(const PageUse& mark);

 private:
  // Ages go into bands that widen by half an octave.
  static constexpr size_t kBands = 64;
  using ByAge = std::array<double, kBands>;

  struct Kind {
    // The pages that have not returned yet, by their last use.
    std::map<uint64_t, size_t> away;
    // Of the others, those that ended in each band, how far into it they came, and which returned.
    ByAge ended{};
    ByAge reached{};
    ByAge returned{};
    double pages = 0;
    double sequences = 0;
    ByAge worth{};
  };

  void close(const PageUse& mark, size_t pages, bool returned);
  ByAge exposure_of(const Kind& kind) const;
  void fade();
  void estimate();

  double capacity_;
  bool checkpointed_;
  uint64_t now_ = 1;
  uint64_t uses_ = 0;
  uint64_t next_estimate_ = 0;
  std::array<Kind, kKinds> kinds_;
};

/// The newest pages of a kind go before its oldest only where they are worth this many times less,
/// as when conversations take turns in a cache too small for all.
constexpr double kNewestMargin = 1.75;

}  // namespace reprise
