#include "insight/history.h"

#include <algorithm>
#include <array>
#include <utility>

#include "base/digest.h"

namespace reprise::insight {
namespace {

uint64_t mix(uint64_t key, uint64_t more) {
  return quick_hash(std::as_bytes(std::span(&more, 1)), key);
}

// The index key of a request that ends with the prefix that has this key.
uint64_t end_key(uint64_t prefix) {
  return ~prefix;
}

std::vector<uint64_t> prefix_keys(uint64_t root, Outline outline) {
  std::vector<uint64_t> keys;
  for (const Slot& slot : outline) keys.push_back(root = mix(root, slot->hash));
  return keys;
}

// Similar texts have some of these keys in common: the least hash in each quarter of the hashes'
// range, and the first chunk's and the last's.
std::vector<uint64_t> likeness_keys(uint64_t scope, const Piece& piece) {
  std::vector<uint64_t> keys{piece.hash};
  if (piece.chunks.size() < 2) return keys;
  std::array<uint32_t, 4> least{};
  least.fill(UINT32_MAX);
  for (const Piece::Chunk& chunk : piece.chunks)
    least[chunk.hash >> 30U] = std::min(least[chunk.hash >> 30U], chunk.hash);
  for (const uint32_t hash : least) {
    if (hash != UINT32_MAX) keys.push_back(mix(scope, hash));
  }
  keys.push_back(mix(scope, piece.chunks.front().hash));
  keys.push_back(mix(scope, piece.chunks.back().hash));
  return keys;
}

}  // namespace

size_t History::Entry::bytes() const {
  constexpr size_t kKeyBytes = 56;  // With its place in the index.
  constexpr size_t kRestBytes = 1024;
  return kRestBytes + (keys.size() * kKeyBytes) + (branch.slots.size() * sizeof(Slot)) +
         (branch.steps.size() * 2 * sizeof(Branch::Step)) +
         (branch.tokens.capacity() * sizeof(Token));
}

const Branch* History::find(uint64_t scope, uint64_t key) const {
  const auto found = index_.find(key);
  return found != index_.end() && found->second->branch.scope == scope ? &found->second->branch
                                                                       : nullptr;
}

const Branch* History::with_step(uint64_t scope, const std::string& id) const {
  return find(scope, quick_hash(bytes_of(id), scope));
}

History::Relatives History::relatives(uint64_t scope, uint64_t root, Outline outline) const {
  Relatives found;
  const Branch* longest = nullptr;
  size_t known = 0;
  for (const uint64_t key : prefix_keys(root, outline)) {
    const Branch* branch = find(scope, key);
    if (branch == nullptr) break;
    longest = branch;
    ++known;
    if (const Branch* ended = find(scope, end_key(key))) found.continued = ended;
  }

  // In the order of their first votes, so that ties do not depend on addresses.
  std::vector<std::pair<const Branch*, size_t>> votes;
  std::unordered_map<const Branch*, size_t> places;
  for (const Slot& slot : outline.subspan(known)) {
    for (const uint64_t key : likeness_keys(scope, *slot.piece)) {
      const Branch* branch = find(scope, key);
      if (branch == nullptr) continue;
      const auto [place, is_new] = places.try_emplace(branch, votes.size());
      if (is_new) votes.emplace_back(branch, 0);
      votes[place->second].second += slot->weight();
    }
  }
  constexpr size_t kMostVoted = 6;
  std::ranges::stable_sort(votes, std::greater(), [](const auto& vote) { return vote.second; });
  votes.resize(std::min(votes.size(), kMostVoted));

  const auto add = [&](const Branch* branch) {
    if (branch != nullptr && std::ranges::count(found.all, branch) == 0)
      found.all.push_back(branch);
  };
  add(found.continued);
  add(longest);
  for (const auto& [branch, weight] : votes) add(branch);
  // A short text has no keys for its likeness.
  if (!entries_.empty()) add(find(scope, scope));
  return found;
}

void History::add(Branch branch) {
  branch.number = ++added_;
  std::vector<uint64_t> keys = prefix_keys(branch.root, branch.slots);
  const size_t asked = branch.last().pieces;
  for (const uint64_t key : std::span(keys).first(asked)) {
    if (const auto outgrown = index_.find(end_key(key)); outgrown != index_.end())
      remove(outgrown->second);
  }
  if (asked > 0) keys.push_back(end_key(keys[asked - 1]));
  keys.push_back(branch.scope);
  for (const Slot& slot : branch.slots)
    std::ranges::copy(likeness_keys(branch.scope, *slot.piece), std::back_inserter(keys));
  for (const Branch::Step& step : branch.steps)
    keys.push_back(quick_hash(bytes_of(step.id), branch.scope));

  const auto entry = entries_.insert(entries_.end(), {std::move(branch), std::move(keys)});
  for (const uint64_t key : entry->keys) index_.insert_or_assign(key, entry);
  bytes_ += entry->bytes();
  while (entries_.size() > 1 && bytes_ + pool_.bytes() > most_bytes_) remove(entries_.begin());
}

void History::forget(const std::function<bool(const Branch&)>& is_deleted) {
  for (auto next = entries_.begin(); next != entries_.end();) {
    if (const auto entry = next++; is_deleted(entry->branch)) remove(entry);
  }
}

const Branch* History::find_recent(uint64_t scope,
                                   const std::function<bool(const Branch&)>& test) const {
  constexpr size_t kMost = 64;
  size_t seen = 0;
  for (auto entry = entries_.rbegin(); entry != entries_.rend() && seen++ < kMost; ++entry) {
    if (entry->branch.scope == scope && test(entry->branch)) return &entry->branch;
  }
  return nullptr;
}

void History::for_each(const std::function<void(const Branch&)>& visit) const {
  for (const Entry& entry : entries_) visit(entry.branch);
}

void History::remove(Entries::iterator entry) {
  for (const uint64_t key : entry->keys) {
    if (const auto found = index_.find(key); found != index_.end() && found->second == entry)
      index_.erase(found);
  }
  bytes_ -= entry->bytes();
  entries_.erase(entry);
}

}  // namespace reprise::insight
