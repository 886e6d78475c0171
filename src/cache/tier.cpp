#include "cache/tier.h"

#include <utility>

namespace reprise {

void offer(std::span<Tier* const> tiers, Deposit deposit) {
  if (deposit.items.empty()) return;
  for (Tier* tier : tiers) {
    const Intake intake = tier->intake();
    if (deposit.is_demoted != (intake == Intake::kDemoted)) continue;
    if (intake == Intake::kRelay || tier == tiers.back()) return tier->deposit(std::move(deposit));
    tier->deposit(deposit);
  }
}

}  // namespace reprise
