#include "store/remote_store.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "store/migration.h"

namespace reprise::store {
namespace {

using remote::owner_text;
using remote::Valkey;

constexpr const char* kLogKey = "reprise:2:deletions";
constexpr const char* kRecoveryKey = "reprise:2:recovering";
constexpr const char* kBacklogKey = "reprise:2:backlog";
constexpr const char* kProbeKey = "reprise:2:probe";

// An item's lifetime is far longer than a page's, so that Valkey evicts pages first.
std::string shared_lifetime() {
  return std::to_string(kTombstoneLifetime);
}

std::string valkey_key(const char* what, const std::string& name) {
  return fmt::format("reprise:2:{}:{}", what, name);
}

}  // namespace

RemoteStore::RemoteStore(Valkey& valkey, std::span<const std::string> tenants) : valkey_(valkey) {
  for (const std::string& tenant : tenants) {
    const Shelf shelf = Shelf::of(Kind::kHandle, tenant);
    full_tenants_[shelf.short_tenant()] = shelf.tenant;
  }
}

Shelf RemoteStore::in_full(Shelf shelf) const {
  if (const auto full = full_tenants_.find(shelf.tenant); full != full_tenants_.end())
    shelf.tenant = full->second;
  return shelf;
}

std::string RemoteStore::format_1_key(std::string_view kind, const Shelf& shelf,
                                      const std::string& id) const {
  return fmt::format("reprise:1:{}:{}{}{}", kind, in_full(shelf).tenant, id.empty() ? "" : ":", id);
}

std::string RemoteStore::format_1_key(const Key& key) const {
  return format_1_key(key.policy().name, key.shelf, key.id);
}

std::vector<Valkey::Reply> RemoteStore::ask(const Commands& commands) const {
  std::optional<std::vector<Valkey::Reply>> replies = valkey_.run(commands);
  if (!replies) throw Unreachable();
  return std::move(*replies);
}

std::vector<RemoteStore::State> RemoteStore::look_up(std::span<const Key> keys) const {
  Commands commands;
  for (const Key& key : keys) {
    commands.push_back(Valkey::get_value(valkey_key("item", key.name())));
    commands.push_back({"EXISTS", valkey_key("deleted", key.name())});
    commands.push_back({"GET", format_1_key(key)});
  }
  std::vector<Valkey::Reply> replies = ask(commands);
  std::vector<State> states;
  for (auto reply = replies.begin(); const Key& key : keys) {
    State& state = states.emplace_back(decode(reply[0].take_value()), reply[1].number == 1);
    if (const std::optional<Json> old = unseal(reply[2].text)) {
      std::optional<Item> item;
      if (!old->is_null()) item = from_format_1(key, *old);
      const bool was_deleted = !item || item->is_hidden();
      state.is_format_1 = was_deleted ? !state.is_deleted : !state.item;
      state.is_deleted |= was_deleted;
      if (!state.item) state.item = std::move(item);
    }
    if (state.item) state.item->key = key;
    if (state.item && state.is_deleted) state.item->head = nullptr;
    reply += 3;
  }
  return states;
}

std::vector<Owner> RemoteStore::holders(const Key& key) const {
  const std::vector<Valkey::Reply> replies = ask({{"SMEMBERS", valkey_key("holders", key.name())}});
  std::vector<Owner> owners;
  for (const std::string& holder : replies.front().items)
    owners.push_back(static_cast<Owner>(std::stoll(holder)));
  return owners;
}

std::map<std::string, std::optional<int64_t>> RemoteStore::list(const Shelf& shelf) const {
  const std::vector<Valkey::Reply> replies =
      ask({{"ZRANGE", valkey_key("shelf", shelf.name()), "0", "-1", "WITHSCORES"},
           {"SMEMBERS", format_1_key(shelf.policy().name, shelf)}});
  std::map<std::string, std::optional<int64_t>> ids;
  const std::vector<std::string>& scored = replies[0].items;
  for (size_t at = 0; at + 1 < scored.size(); at += 2)
    ids.emplace(scored[at], static_cast<int64_t>(std::stod(scored[at + 1])));
  for (const std::string& id : replies[1].items) ids.try_emplace(id);
  return ids;
}

void RemoteStore::write(const Item& item, int64_t now) const {
  Commands commands =
      Valkey::set_value(valkey_key("item", item.key.name()), encode(item), shared_lifetime());
  if (item.key.policy().is_listed) {
    const std::string shelf = valkey_key("shelf", item.key.shelf.name());
    commands.push_back({"ZADD", shelf, std::to_string(item.expires), item.key.id});
    // A whole lifetime back, so that a worker whose clock is wrong unlists nothing that lives.
    commands.push_back(
        {"ZREMRANGEBYSCORE", shelf, "-inf", std::to_string(now - (2 * kTombstoneLifetime))});
    commands.push_back({"EXPIRE", shelf, shared_lifetime()});
  }
  ask(commands);
}

void RemoteStore::hold(const Key& key, std::span<const Owner> holders) const {
  Commands commands;
  const auto add = [&](const std::string& set, std::string member) {
    commands.push_back({"SADD", set, std::move(member)});
    commands.push_back({"EXPIRE", set, shared_lifetime()});
  };
  for (const Owner holder : holders) {
    add(valkey_key("holders", key.name()), owner_text(holder));
    if (is_deletable(holder)) add(valkey_key("holds", owner_text(holder)), key.name());
  }
  ask(commands);
}

std::vector<Key> RemoteStore::renew(std::span<const Key> keys) const {
  Commands commands;
  for (const Key& key : keys) {
    for (std::string name : {valkey_key("item", key.name()), valkey_key("holders", key.name()),
                             valkey_key("holds", owner_text(owner_for(key.id)))})
      commands.push_back({"EXPIRE", std::move(name), shared_lifetime()});
  }
  const std::vector<Valkey::Reply> replies = ask(commands);
  std::vector<Key> gone;
  for (size_t at = 0; at < keys.size(); ++at) {
    if (replies[3 * at].number == 0) gone.push_back(keys[at]);
  }
  return gone;
}

void RemoteStore::announce_deletion(const Key& key) const {
  Commands tombstone;
  // A dependent item's key may be used again, so it is only logged.
  if (!key.policy().is_dependent)
    tombstone.push_back({"SET", valkey_key("deleted", key.name()), "", "EX", shared_lifetime()});
  log(key.name(), std::move(tombstone));
}

void RemoteStore::drop(const Key& key) const {
  if (key.policy().is_dependent) ask({{"DEL", valkey_key("holders", key.name())}});
  for (std::vector<Key> loose{key}; !loose.empty();) {
    const Key next = std::move(loose.back());
    loose.pop_back();
    const std::string holder = owner_text(owner_for(next.id));
    const std::vector<Valkey::Reply> links = ask({{"EXISTS", valkey_key("holders", next.name()),
                                                   format_1_key("followed", next.shelf, next.id)},
                                                  {"SMEMBERS", valkey_key("holds", holder)}});
    const bool is_held = links[0].number > 0;
    if (is_held && next.id != key.id) continue;
    const std::optional<Item> item = look_up({&next, 1}).front().item;
    if (item && !item->is_hidden() && !next.policy().is_dependent) continue;
    if (is_held) {
      if (item) write(*item, 0);
      ask({{"DEL", format_1_key(next)}});
      continue;
    }
    Commands commands{{"ZREM", valkey_key("shelf", next.shelf.name()), next.id},
                      {"DEL", valkey_key("item", next.name()), format_1_key(next)}};
    for (const std::string& name : links[1].items) {
      commands.push_back({"SREM", valkey_key("holders", name), holder});
      if (const std::optional<Key> held = Key::parse(name))
        loose.push_back({{held->shelf.kind, key.shelf.tenant}, held->id});
    }
    commands.push_back({"DEL", valkey_key("holds", holder)});
    ask(commands);
  }
}

RemoteStore::News RemoteStore::news_after(const std::string& cursor) const {
  constexpr size_t kAtOnce = 1000;
  constexpr size_t kWordsAnEntry = 3;  // Its id, a field and the value.
  const std::vector<Valkey::Reply> replies = ask(
      {{"XRANGE", kLogKey, cursor, "+", "COUNT", std::to_string(kAtOnce)}, {"PTTL", kRecoveryKey}});
  const std::vector<std::string>& words = replies[0].items;
  News news{.is_lost = words.empty() || words.front() != cursor,
            .cursor = cursor,
            .has_more = words.size() == kAtOnce * kWordsAnEntry,
            .recovering = std::chrono::milliseconds(std::max<int64_t>(replies[1].number, 0))};
  for (size_t at = kWordsAnEntry; !news.is_lost && at + 2 < words.size(); at += kWordsAnEntry) {
    news.cursor = words[at];
    if (std::optional<Key> key = Key::parse(words[at + 2]))
      news.deletions.push_back(std::move(*key));
  }
  return news;
}

void RemoteStore::await_news(const std::string& cursor) const {
  ask({{"XREAD", "COUNT", "1", "BLOCK", "200", "STREAMS", kLogKey, cursor}});
}

std::string RemoteStore::join() const {
  return log("", {});
}

// A worker whose cursor has been trimmed off compares all its items instead.
std::string RemoteStore::log(const std::string& entry, Commands then) const {
  Commands commands{{"MULTI"},
                    {"XADD", kLogKey, "MAXLEN", "~", "100000", "*", "key", entry},
                    {"EXPIRE", kLogKey, std::to_string(2 * kTombstoneLifetime)}};
  std::ranges::move(then, std::back_inserter(commands));
  commands.push_back({"EXEC"});
  return ask(commands).back().items.at(0);
}

void RemoteStore::note_recovery(std::chrono::milliseconds length) const {
  ask({{"SET", kRecoveryKey, "", "PX", std::to_string(length.count())}});
}

void RemoteStore::note_backlog(std::chrono::milliseconds length) const {
  ask({{"SET", kBacklogKey, "", "PX", std::to_string(length.count())}});
}

bool RemoteStore::has_backlog() const {
  return ask({{"SET", kProbeKey, "", "EX", shared_lifetime()}, {"EXISTS", kBacklogKey}})[1]
             .number == 1;
}

}  // namespace reprise::store
