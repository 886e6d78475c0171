#include "cache/remote/store.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstdlib>
#include <cstring>
#include <iterator>
#include <set>
#include <utility>

namespace reprise::remote {
namespace {

using Commands = std::vector<Valkey::Command>;

std::string_view text_of(Bytes bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

std::string key_for(const char* kind, const Name& name) {
  return fmt::format("reprise:2:{}:{}", kind, text_of(name));
}

std::string entry_key(const Name& name) {
  return key_for("entry", name);
}

Owner owner_in(const Valkey::Reply& reply) {
  return static_cast<Owner>(std::strtoll(reply.text.c_str(), nullptr, 10));
}

std::string owned_key(Owner owner) {
  return "reprise:2:owned:" + owner_text(owner);
}

std::string member_for(TokenSpan tokens) {
  return std::string(text_of(std::as_bytes(tokens)));
}

// An entry's place, as the set of its owner has it. Those of a set sort by their positions, with
// the checkpoints first.
std::string place_text(const Store::Entry& entry) {
  return fmt::format("{}{:010}{}{}", entry.is_checkpoint ? 'C' : 'P', entry.position,
                     text_of(entry.parent), member_for(entry.tokens));
}

Store::Entry entry_at(const std::string& place) {
  constexpr size_t kParentAt = 11;
  Store::Entry entry{.tokens = tokens_in(place.substr(kParentAt + sizeof(Name))),
                     .is_checkpoint = place.front() == 'C',
                     .position = std::stoul(place.substr(1, kParentAt - 1))};
  std::ranges::copy(bytes_of(place).subspan(kParentAt, sizeof(Name)), entry.parent.begin());
  entry.name = (entry.is_checkpoint ? checkpoint_name : page_name)(entry.parent, entry.tokens);
  return entry;
}

// The neighbour of `tokens` in the order of bytes, which is the one that shares most on that side.
Valkey::Command neighbour(const Name& parent, TokenSpan tokens, bool before) {
  const std::string key = key_for("pages", parent);
  if (before) return {"ZREVRANGEBYLEX", key, '(' + member_for(tokens), "-", "LIMIT", "0", "1"};
  return {"ZRANGEBYLEX", key, '[' + member_for(tokens), "+", "LIMIT", "0", "1"};
}

// Takes an entry's header, payload and checksum in parts of any size.
class EntryReader {
 public:
  EntryReader(const Address& address, Loan& target)
      : expected_{.payload = address.bytes, .name = address.name}, target_(target) {}

  void take(Bytes part) {
    const size_t checked = sizeof header_ + expected_.payload;
    const size_t start = std::exchange(length_, length_ + part.size());
    // The bytes of `part` within a range of the entry, and their offset in that range.
    const auto within = [&](size_t begin, size_t end) {
      const size_t from = std::clamp(start, begin, end);
      const size_t count = std::clamp(length_, begin, end) - from;
      return std::pair(count > 0 ? part.subspan(from - start, count) : Bytes(), from - begin);
    };
    const auto [head, head_at] = within(0, sizeof header_);
    const auto [payload, payload_at] = within(sizeof header_, checked);
    const auto [sum, sum_at] = within(checked, checked + sizeof sum_);
    std::ranges::copy(head, header_.begin() + head_at);
    std::ranges::copy(sum, sum_.begin() + sum_at);
    checksum_.add(within(0, checked).first);
    is_written_ = is_written_ && (payload.empty() || target_.write(payload_at, payload));
  }

  bool is_empty() const { return length_ == 0; }
  bool is_intact() const {
    return length_ == sizeof header_ + expected_.payload + sizeof sum_ &&
           std::memcmp(header_.data(), &expected_, sizeof header_) == 0 &&
           std::bit_cast<uint64_t>(sum_) == checksum_.value();
  }
  bool is_written() const { return is_written_; }

 private:
  EntryHeader expected_;
  Loan& target_;
  size_t length_ = 0;
  std::array<std::byte, sizeof(EntryHeader)> header_{};
  std::array<std::byte, sizeof(uint64_t)> sum_{};
  Checksum checksum_;
  bool is_written_ = true;
};

}  // namespace

Found Store::look_up(const Query& query) const {
  const PageShape page = geometry_.page;
  const TokenSpan tokens = query.tokens;
  const std::vector<Name> names =
      name_chain(root_name(kv_fingerprint_, query.cache_namespace), tokens, page.tokens);
  const size_t first = query.matched / page.tokens;

  Commands asks;
  for (const Name& name : std::span(names).subspan(first + 1))
    asks.push_back({"EXISTS", entry_key(name)});
  Found found{.resumable = query.resumable, .matched = query.matched};
  const auto there = valkey_.run(asks);
  if (!there) return found;
  size_t at = first;
  for (; at - first < there->size() && (*there)[at - first].number == 1; ++at)
    found.pages.push_back({0, names[at + 1], page.bytes});
  const size_t start = at * page.tokens;
  const TokenSpan rest = tokens.subspan(start, std::min(page.tokens, tokens.size() - start));
  found.matched = std::max(found.matched, start);
  if (const std::optional<Tokens> last = closest_page(names[at], rest)) {
    found.pages.push_back({0, page_name(names[at], *last), page.bytes});
    found.matched = std::max(found.matched, start + common_prefix(*last, rest));
  }
  if (geometry_.checkpoint.needed()) {
    find_checkpoint(query, names, found);
  } else {
    found.resumable = found.matched;
  }
  found.pages.resize(found.resumable > query.matched ? page.pages_for(found.resumable) - first : 0);
  return found;
}

// Valkey evicts an entry, and leaves it in its parent's list.
std::optional<Tokens> Store::closest_page(const Name& parent, TokenSpan tokens) const {
  constexpr size_t kMostAttempts = 4;
  for (size_t attempt = 0; attempt < kMostAttempts && !tokens.empty(); ++attempt) {
    const auto near =
        valkey_.run({neighbour(parent, tokens, true), neighbour(parent, tokens, false)});
    Tokens best;
    for (const Valkey::Reply& side : near.value_or(std::vector<Valkey::Reply>())) {
      for (const std::string& member : side.items) {
        if (common_prefix(tokens_in(member), tokens) > common_prefix(best, tokens))
          best = tokens_in(member);
      }
    }
    if (best.empty()) break;
    const auto there = valkey_.run({{"EXISTS", entry_key(page_name(parent, best))}});
    if (there && there->front().number == 1) return best;
    valkey_.run({{"ZREM", key_for("pages", parent), member_for(best)}});
  }
  return std::nullopt;
}

// A parent lists only the lengths of its checkpoints' tails, so its list stays short.
void Store::find_checkpoint(const Query& query, std::span<const Name> names, Found& found) const {
  const size_t page_tokens = geometry_.page.tokens;
  const size_t first = query.resumable / page_tokens;
  Commands asks;
  for (size_t at = first; at <= found.matched / page_tokens; ++at)
    asks.push_back({"SMEMBERS", key_for("tails", names[at])});
  const auto tails = valkey_.run(asks);
  if (!tails) return;
  std::vector<std::pair<size_t, Name>> candidates;
  asks.clear();
  for (size_t at = first; at - first < tails->size(); ++at) {
    for (const std::string& text : (*tails)[at - first].items) {
      const size_t length = std::strtoul(text.c_str(), nullptr, 10);
      const size_t position = (at * page_tokens) + length;
      if (length >= page_tokens || position <= query.resumable || position > found.matched)
        continue;
      candidates.emplace_back(
          position,
          checkpoint_name(names[at], TokenSpan(query.tokens).subspan(at * page_tokens, length)));
      asks.push_back({"EXISTS", entry_key(candidates.back().second)});
    }
  }
  const auto there = valkey_.run(asks);
  for (size_t i = 0; there && i < candidates.size(); ++i) {
    const auto& [position, name] = candidates[i];
    if ((*there)[i].number != 1 || position <= found.resumable) continue;
    found.resumable = position;
    found.checkpoint = {0, name, geometry_.checkpoint.bytes_at(position)};
  }
}

bool Store::read(const Address& address, Loan& target) const {
  EntryReader entry(address, target);
  if (!valkey_.stream_value(entry_key(address.name),
                            [&](std::string_view part) { entry.take(bytes_of(part)); }) ||
      entry.is_empty())
    return false;
  if (entry.is_intact()) return entry.is_written();
  spdlog::warn("remote: a damaged entry will be computed again");
  valkey_.run({{"DEL", entry_key(address.name)}});
  return false;
}

// Valkey evicts what would expire first. So that is what was used least lately, from its end.
std::string Store::lifetime(size_t position) const {
  constexpr size_t kDay = 86'400;
  return std::to_string(kDay - std::min(position / geometry_.page.tokens, kDay / 2));
}

std::vector<Store::Entry> Store::renew(const Deposit& deposit) const {
  const size_t page_tokens = geometry_.page.tokens;
  const std::vector<Name> names =
      name_chain(root_name(kv_fingerprint_, deposit.cache_namespace), deposit.tokens, page_tokens);
  std::vector<Entry> entries;
  Commands asks;
  for (const Deposit::Item& item : deposit.items) {
    const auto [is_checkpoint, whole, own, name, is_last] =
        deposit.place_of(item, names, page_tokens);
    entries.push_back({names[whole],
                       name,
                       {own.begin(), own.end()},
                       is_checkpoint,
                       item.position,
                       item.bytes,
                       is_last});
    asks.push_back({"EXPIRE", entry_key(name), lifetime(item.position)});
    asks.push_back(
        {"EXPIRE", key_for(is_checkpoint ? "tails" : "pages", names[whole]), lifetime(0)});
    asks.push_back({"GETEX", key_for("owner", name), "EX", lifetime(0)});
  }
  const auto there = valkey_.run(asks);
  std::vector<Entry> lacking;
  std::set<Owner> owners;
  Commands claims;
  for (size_t i = 0; there && i < entries.size(); ++i) {
    const std::span<const Valkey::Reply> replies = std::span(*there).subspan(3 * i, 3);
    if (replies[0].number == 0 || replies[1].number == 0) {
      lacking.push_back(std::move(entries[i]));
      continue;
    }
    const Owner owner = owner_in(replies[2]);
    if (!is_deletable(owner)) continue;
    if (const Owner next = claim(owner, deposit.owner, entries[i].is_last); next != owner) {
      set_owner(entries[i], next, claims);
    } else if (owners.insert(owner).second) {
      claims.push_back({"EXPIRE", owned_key(owner), lifetime(0)});
    }
  }
  if (!claims.empty()) valkey_.run(claims);
  return lacking;
}

// Only a deletable owner is written down. An earlier one's set may still name the entry.
void Store::set_owner(const Entry& entry, Owner owner, Commands& commands) const {
  if (!is_deletable(owner)) return commands.push_back({"DEL", key_for("owner", entry.name)});
  commands.push_back({"SET", key_for("owner", entry.name), owner_text(owner), "EX", lifetime(0)});
  commands.push_back({"SADD", owned_key(owner), place_text(entry)});
  commands.push_back({"EXPIRE", owned_key(owner), lifetime(0)});
}

bool Store::erase(Owner owner) const {
  auto members = valkey_.run({{"SMEMBERS", owned_key(owner)}});
  if (!members) return false;
  // From the leaves up, so that an entry's heir is never the deleted owner.
  std::vector<std::string>& places = members->front().items;
  std::ranges::sort(places, std::greater());
  for (const std::string& place : places) {
    const Entry entry = entry_at(place);
    const auto current = valkey_.run({{"GET", key_for("owner", entry.name)}});
    if (!current) return false;
    if (owner_in(current->front()) != owner) continue;
    Commands commands;
    if (const std::optional<Owner> heir = heir_of(entry, owner)) {
      set_owner(entry, *heir, commands);
    } else {
      commands.push_back({"DEL", entry_key(entry.name), key_for("owner", entry.name)});
      if (!entry.is_checkpoint)
        commands.push_back({"ZREM", key_for("pages", entry.parent), member_for(entry.tokens)});
    }
    if (!valkey_.run(commands)) return false;
  }
  return places.empty() || valkey_.run({{"DEL", owned_key(owner)}});
}

// The owner of some page that still needs the entry.
std::optional<Owner> Store::heir_of(const Entry& entry, Owner deleted) const {
  std::vector<Name> needing;
  if (!entry.is_checkpoint) {
    constexpr const char* kLastCandidate = "15";
    const auto children =
        valkey_.run({{"ZRANGE", key_for("pages", entry.name), "0", kLastCandidate}});
    for (size_t i = 0; children && i < children->front().items.size(); ++i)
      needing.push_back(page_name(entry.name, tokens_in(children->front().items[i])));
  } else if (entry.tokens.empty()) {
    needing.push_back(entry.parent);
  } else if (const std::optional<Tokens> page = closest_page(entry.parent, entry.tokens);
             page && starts_with(*page, entry.tokens)) {
    needing.push_back(page_name(entry.parent, *page));
  }
  for (const Name& name : needing) {
    const auto page = valkey_.run({{"EXISTS", entry_key(name)}, {"GET", key_for("owner", name)}});
    if (page && page->front().number == 1 && owner_in(page->back()) != deleted)
      return owner_in(page->back());
  }
  return std::nullopt;
}

bool Store::write(const Entry& entry, Owner owner) const {
  const EntryHeader header{.payload = entry.bytes->bytes(), .name = entry.name};
  const size_t checked = sizeof header + header.payload;
  std::string value(checked + sizeof(uint64_t), '\0');
  const std::span<std::byte> bytes = std::as_writable_bytes(std::span(value));
  std::memcpy(bytes.data(), &header, sizeof header);
  if (!entry.bytes->read(0, bytes.subspan(sizeof header, header.payload))) return false;
  const uint64_t sum = quick_hash(bytes.first(checked));
  std::memcpy(&bytes[checked], &sum, sizeof sum);

  const std::string list = key_for(entry.is_checkpoint ? "tails" : "pages", entry.parent);
  // The owner comes first, so that no entry is ever without one.
  Commands commands;
  set_owner(entry, owner, commands);
  std::ranges::move(Valkey::set_value(entry_key(entry.name), value, lifetime(entry.position)),
                    std::back_inserter(commands));
  commands.push_back(entry.is_checkpoint
                         ? Valkey::Command{"SADD", list, std::to_string(entry.tokens.size())}
                         : Valkey::Command{"ZADD", list, "0", member_for(entry.tokens)});
  commands.push_back({"EXPIRE", list, lifetime(0)});
  commands.push_back({entry.is_checkpoint ? "SCARD" : "ZCARD", list});
  const auto replies = valkey_.run(commands);
  if (replies && !entry.is_checkpoint && replies->back().number > 1) tidy_siblings(entry);
  return replies.has_value();
}

// Removes the shorter page that this one has grown from. It also looks at two others, so that the
// list of a parent in steady use does not fill with what was evicted.
void Store::tidy_siblings(const Entry& page) const {
  const std::string list = key_for("pages", page.parent);
  const auto near =
      valkey_.run({neighbour(page.parent, page.tokens, true), {"ZRANDMEMBER", list, "2"}});
  if (!near) return;
  const auto key = [&](const std::string& member) {
    return entry_key(page_name(page.parent, tokens_in(member)));
  };
  for (const std::string& member : near->front().items) {
    if (starts_with(page.tokens, tokens_in(member)))
      valkey_.run({{"ZREM", list, member}, {"DEL", key(member)}});
  }
  for (const std::string& member : near->back().items) {
    const auto there = valkey_.run({{"EXISTS", key(member)}});
    if (there && there->front().number == 0) valkey_.run({{"ZREM", list, member}});
  }
}

}  // namespace reprise::remote
