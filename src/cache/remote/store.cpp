#include "cache/remote/store.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <utility>

namespace reprise::remote {
namespace {

using Commands = std::vector<Valkey::Command>;

std::string_view text_of(Bytes bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

std::string key_for(const char* kind, const Name& name) {
  return fmt::format("reprise:1:{}:{}", kind, text_of(name));
}

std::string entry_key(const Name& name) {
  return key_for("entry", name);
}

std::string member_for(TokenSpan tokens) {
  return std::string(text_of(std::as_bytes(tokens)));
}

Tokens tokens_in(const std::string& member) {
  Tokens tokens(member.size() / sizeof(Token));
  std::ranges::copy(bytes_of(member).first(tokens.size() * sizeof(Token)),
                    std::as_writable_bytes(std::span(tokens)).begin());
  return tokens;
}

// The neighbour of `tokens` in the order of bytes, which is the one that shares most on that side.
Valkey::Command neighbour(const Name& parent, TokenSpan tokens, bool before) {
  const std::string key = key_for("pages", parent);
  if (before) return {"ZREVRANGEBYLEX", key, '(' + member_for(tokens), "-", "LIMIT", "0", "1"};
  return {"ZRANGEBYLEX", key, '[' + member_for(tokens), "+", "LIMIT", "0", "1"};
}

}  // namespace

Found Store::look_up(const Query& query) const {
  const PageShape page = geometry_.page;
  const TokenSpan tokens = query.tokens;
  const std::vector<Name> names =
      name_chain(root_name(arithmetic_, query.space), tokens, page.tokens);
  const size_t first = query.seen / page.tokens;

  Commands asks;
  for (const Name& name : std::span(names).subspan(first + 1))
    asks.push_back({"EXISTS", entry_key(name)});
  Found found{.resumes = query.resumes, .seen = query.seen};
  const auto there = valkey_.run(asks);
  if (!there) return found;
  size_t at = first;
  for (; at - first < there->size() && (*there)[at - first].number == 1; ++at)
    found.pages.push_back({0, names[at + 1], page.bytes});
  const size_t start = at * page.tokens;
  const TokenSpan rest = tokens.subspan(start, std::min(page.tokens, tokens.size() - start));
  found.seen = std::max(found.seen, start);
  if (const std::optional<Tokens> last = closest_page(names[at], rest)) {
    found.pages.push_back({0, page_name(names[at], *last), page.bytes});
    found.seen = std::max(found.seen, start + common_prefix(*last, rest));
  }
  if (geometry_.checkpoint.needed()) {
    find_checkpoint(query, names, found);
  } else {
    found.resumes = found.seen;
  }
  found.pages.resize(found.resumes > query.seen ? page.pages_for(found.resumes) - first : 0);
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
  const size_t first = query.resumes / page_tokens;
  Commands asks;
  for (size_t at = first; at <= found.seen / page_tokens; ++at)
    asks.push_back({"SMEMBERS", key_for("tails", names[at])});
  const auto tails = valkey_.run(asks);
  if (!tails) return;
  std::vector<std::pair<size_t, Name>> candidates;
  asks.clear();
  for (size_t at = first; at - first < tails->size(); ++at) {
    for (const std::string& text : (*tails)[at - first].items) {
      const size_t length = std::strtoul(text.c_str(), nullptr, 10);
      const size_t position = (at * page_tokens) + length;
      if (length >= page_tokens || position <= query.resumes || position > found.seen) continue;
      candidates.emplace_back(
          position,
          checkpoint_name(names[at], TokenSpan(query.tokens).subspan(at * page_tokens, length)));
      asks.push_back({"EXISTS", entry_key(candidates.back().second)});
    }
  }
  const auto there = valkey_.run(asks);
  for (size_t i = 0; there && i < candidates.size(); ++i) {
    const auto& [position, name] = candidates[i];
    if ((*there)[i].number != 1 || position <= found.resumes) continue;
    found.resumes = position;
    found.checkpoint = {0, name, geometry_.checkpoint.bytes_at(position)};
  }
}

bool Store::read(const Address& address, Loan& target) const {
  const auto replies = valkey_.run({{"GET", entry_key(address.name)}});
  if (!replies || replies->front().text.empty()) return false;
  const Bytes value = bytes_of(replies->front().text);
  const EntryHeader header{.payload = address.bytes, .name = address.name};
  const size_t checked = sizeof header + address.bytes;
  if (value.size() == checked + sizeof(uint64_t) &&
      std::memcmp(value.data(), &header, sizeof header) == 0) {
    const uint64_t sum = quick_hash(value.first(checked));
    if (std::memcmp(&value[checked], &sum, sizeof sum) == 0)
      return target.write(0, value.subspan(sizeof header, address.bytes));
  }
  spdlog::warn("remote: a damaged entry will be computed again");
  valkey_.run({{"DEL", entry_key(address.name)}});
  return false;
}

// Valkey evicts what would expire first. So that is what was used least lately, from its end.
std::string Store::lifetime(size_t position) const {
  constexpr size_t kDay = 86'400;
  return std::to_string(kDay - std::min(position / geometry_.page.tokens, kDay / 2));
}

std::vector<Store::Lack> Store::renew(const Deposit& deposit) const {
  const size_t page_tokens = geometry_.page.tokens;
  const std::vector<Name> names =
      name_chain(root_name(arithmetic_, deposit.space), deposit.tokens, page_tokens);
  std::vector<Lack> entries;
  Commands asks;
  for (const Deposit::Item& item : deposit.items) {
    const bool is_checkpoint = item.demand > 0;
    const size_t whole = (item.position - (is_checkpoint ? 0 : 1)) / page_tokens;
    const TokenSpan own =
        TokenSpan(deposit.tokens).first(item.position).subspan(whole * page_tokens);
    const Name name = (is_checkpoint ? checkpoint_name : page_name)(names[whole], own);
    entries.push_back(
        {names[whole], name, {own.begin(), own.end()}, is_checkpoint, item.position, item.bytes});
    asks.push_back({"EXPIRE", entry_key(name), lifetime(item.position)});
    asks.push_back(
        {"EXPIRE", key_for(is_checkpoint ? "tails" : "pages", names[whole]), lifetime(0)});
  }
  const auto there = valkey_.run(asks);
  std::vector<Lack> lacking;
  for (size_t i = 0; there && i < entries.size(); ++i) {
    if ((*there)[2 * i].number == 0 || (*there)[(2 * i) + 1].number == 0)
      lacking.push_back(std::move(entries[i]));
  }
  return lacking;
}

bool Store::write(const Lack& entry) const {
  const EntryHeader header{.payload = entry.bytes->bytes(), .name = entry.name};
  const size_t checked = sizeof header + header.payload;
  std::string value(checked + sizeof(uint64_t), '\0');
  const std::span<std::byte> bytes = std::as_writable_bytes(std::span(value));
  std::memcpy(bytes.data(), &header, sizeof header);
  if (!entry.bytes->read(0, bytes.subspan(sizeof header, header.payload))) return false;
  const uint64_t sum = quick_hash(bytes.first(checked));
  std::memcpy(&bytes[checked], &sum, sizeof sum);

  const std::string list = key_for(entry.is_checkpoint ? "tails" : "pages", entry.parent);
  Commands commands{{"SET", entry_key(entry.name), "", "EX", lifetime(entry.position)},
                    entry.is_checkpoint
                        ? Valkey::Command{"SADD", list, std::to_string(entry.tokens.size())}
                        : Valkey::Command{"ZADD", list, "0", member_for(entry.tokens)},
                    {"EXPIRE", list, lifetime(0)},
                    {entry.is_checkpoint ? "SCARD" : "ZCARD", list}};
  commands.front()[2] = std::move(value);
  const auto replies = valkey_.run(commands);
  if (replies && !entry.is_checkpoint && replies->back().number > 1) tidy_siblings(entry);
  return replies.has_value();
}

// Removes the shorter page that this one has grown from. It also looks at two others, so that the
// list of a parent in steady use does not fill with what was evicted.
void Store::tidy_siblings(const Lack& page) const {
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
