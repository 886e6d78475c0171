#include "cache/tier.h"

#include <utility>

namespace reprise {

Deposit::Place Deposit::place_of(const Item& item, std::span<const Name> names,
                                 size_t page_tokens) const {
  const bool is_checkpoint = item.demand > 0;
  const size_t whole = (item.position - (is_checkpoint ? 0 : 1)) / page_tokens;
  const TokenSpan own = TokenSpan(tokens).first(item.position).subspan(whole * page_tokens);
  return {is_checkpoint, whole, own,
          (is_checkpoint ? checkpoint_name : page_name)(names[whole], own),
          ended && item.position + page_tokens > tokens.size()};
}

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
