#include "store/store.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <ranges>
#include <utility>

namespace reprise::store {
namespace {

// Rows in one transaction of a long task, which then lets requests have a turn.
constexpr size_t kRowsAtOnce = 512;

std::optional<Item> read_live(Tables& tables, const Key& key, int64_t now) {
  std::optional<Item> item = tables.read(key);
  return item && !item->is_hidden() && item->expires > now ? item : std::nullopt;
}

}  // namespace

Store::Store(const std::filesystem::path& cache_folder, remote::Valkey* valkey,
             std::function<int64_t()> now, std::span<const std::string> tenants)
    : now_(std::move(now)), local_(cache_folder) {
  if (valkey != nullptr) replicator_.emplace(local_, *valkey, now_, tenants);
}

void Store::catch_up() {
  if (replicator_) replicator_->catch_up();
}

void Store::sync(const Key& key) {
  if (replicator_) replicator_->sync({&key, 1});
}

void Store::refresh(const Key& key) {
  catch_up();
  sync(key);
}

// Returns `is_here`, unless the fleet may know better.
bool Store::confirm(const Key& key, bool is_here) {
  if (!replicator_) return is_here;
  if (is_here) {
    replicator_->confirm_presence(key);
  } else if (!local_.read(
                 [&](Tables& tables) { return tables.expiry(key) || tables.is_deleted(key); })) {
    replicator_->confirm_absence(key);
  }
  return is_here;
}

void Store::add(const Item& item, const Admit& admit) {
  if (admit && replicator_) replicator_->sync(item.key.shelf);
  local_.write([&](Tables& tables) {
    if (admit) admit(tables.heads(item.key.shelf, now_()));
    if (!item.parent.empty() && !tables.has(item.parent_key()))
      throw Error("{} has been deleted meanwhile", item.parent);
    tables.write(item);
    tables.make_room(item.key, now_());
  });
  if (!item.parent.empty()) sync(item.parent_key());
  sync(item.key);
}

std::optional<Item> Store::find(const Key& key) {
  refresh(key);
  std::optional<Item> item =
      local_.read([&](Tables& tables) { return read_live(tables, key, now_()); });
  confirm(key, item.has_value());
  return item;
}

std::optional<std::vector<Json>> Store::history(const Key& key) {
  refresh(key);
  std::vector<Json> bodies = local_.read([&](Tables& tables) {
    std::vector<Json> all;
    if (tables.expiry(key).value_or(0) <= now_()) return all;
    for (const Key& link : tables.chain(key)) {
      std::optional<Item> item = tables.read(link);
      if (!item) return std::vector<Json>();  // Another process has deleted it all just now.
      all.push_back(std::move(item->body));
    }
    return all;
  });
  if (!confirm(key, !bodies.empty())) return std::nullopt;
  std::ranges::reverse(bodies);
  return bodies;
}

std::vector<Item> Store::list(const Shelf& shelf) {
  catch_up();
  if (replicator_) replicator_->sync(shelf);
  std::vector<Item> items =
      local_.read([&](Tables& tables) { return tables.heads(shelf, now_()); });
  for (const Item& item : items) confirm(item.key, true);
  return items;
}

std::optional<Item> Store::set_expiry(const Key& key, int64_t expires) {
  std::optional<Item> item = find(key);
  if (!item) return std::nullopt;
  local_.write([&](Tables& tables) {
    if (!tables.expiry(key)) return item.reset();
    item->expires = expires;
    ++item->version;
    tables.write(*item);
  });
  sync(key);
  return item;
}

bool Store::remove(const Key& key) {
  const auto expiry = [&](Tables& tables) { return tables.expiry(key).value_or(0); };
  catch_up();
  if (local_.read(expiry) <= now_()) sync(key);
  const int64_t expires = local_.read(expiry);
  const bool is_live = confirm(key, expires > now_());
  if (expires == 0) return false;
  if (replicator_) replicator_->announce_deletion(key);
  local_.write([&](Tables& tables) { tables.drop(key, now_() + kTombstoneLifetime); });
  local_.scrub();
  sync(key);
  return is_live || expires == kUnstored;
}

void Store::add_unstored(const Key& key, const std::string& parent) {
  local_.write([&](Tables& tables) {
    if (tables.has(key)) return;
    tables.write({.key = key, .expires = kUnstored});
    if (tables.is_deleted({key.shelf, parent})) tables.drop(key, now_() + kTombstoneLifetime);
  });
  sync(key);
}

void Store::add_user(const Key& handle, const std::string& response) {
  local_.write([&](Tables& tables) { tables.add_user(handle, response); });
}

std::unordered_set<Owner> Store::live_owners(const std::string& tenant) {
  return local_.read([&, now = now_()](Tables& tables) {
    std::unordered_set<Owner> owners;
    for (const Kind kind : {Kind::kHandle, Kind::kResponse}) {
      for (const auto& [id, expires] : tables.expiries(Shelf::of(kind, tenant))) {
        if (expires > now) owners.insert(owner_for(id));
      }
    }
    return owners;
  });
}

std::vector<Owner> Store::orphans(std::vector<Owner> owners) {
  if (owners.empty()) return owners;
  std::unordered_set<Owner> known;
  for (const Kind kind : {Kind::kHandle, Kind::kResponse}) {
    for (const Key& key : local_.read([&](Tables& tables) { return tables.keys(kind, 0); }))
      known.insert(owner_for(key.id));
  }
  std::erase_if(owners, [&](Owner owner) { return known.contains(listed(owner)); });
  return owners;
}

void Store::add_held(const Key& key, const Json& body, Owner holder) {
  local_.write([&](Tables& tables) {
    if (!tables.has(key)) tables.write({.key = key, .expires = now_() + kLifetime, .body = body});
    tables.hold(key, holder);
    tables.make_room(key, now_());
  });
  sync(key);
}

// An expired turn is served until it is swept, so a wrong clock changes no prompt.
std::optional<Json> Store::use(const Key& key, std::optional<Owner> holder) {
  // A turn is renewed at most hourly, or each request would write once for each of its turns.
  constexpr int64_t kUseGrain = 3600;
  return local_.read([&](Tables& tables) -> std::optional<Json> {
    std::optional<Item> item = tables.read(key);
    if (!item) return std::nullopt;
    try {
      if (holder) tables.hold(key, *holder);
      if (item->expires + kUseGrain <= now_() + kLifetime) tables.renew(key, now_() + kLifetime);
    } catch (const Error& error) {
      spdlog::debug("store: the use of a {} is not noted: {}", key.policy().name, error.what());
    }
    return std::move(item->body);
  });
}

void Store::release(const Key& holder) {
  if (!local_.exists()) return;
  local_.write([&](Tables& tables) { tables.drop(holder); });
  local_.scrub();
}

void Store::prefetch(std::span<const Key> keys) {
  if (!replicator_) return;
  std::vector<Key> lacking(keys.begin(), keys.end());
  local_.read([&](Tables& tables) {
    std::erase_if(lacking, [&](const Key& key) { return tables.has(key); });
  });
  replicator_->sync(lacking);
}

size_t Store::count(Kind kind) {
  return local_.read([&](Tables& tables) { return tables.keys(kind, now_()).size(); });
}

void Store::clear(Kind kind) {
  const std::vector<Key> keys = local_.read([&](Tables& tables) { return tables.keys(kind, 0); });
  for (size_t at = 0; at < keys.size(); at += kRowsAtOnce) {
    local_.write([&](Tables& tables) {
      for (const Key& key : std::span(keys).subspan(at) | std::views::take(kRowsAtOnce))
        tables.drop(key, now_() + kTombstoneLifetime);
    });
  }
  if (!keys.empty()) local_.scrub();
}

void Store::drain_deletions(std::span<const std::string> places,
                            const std::function<void(std::span<const Deletion>)>& erase) {
  const std::scoped_lock lock(drain_mutex_);
  while (true) {
    int64_t last = 0;
    const std::vector<Deletion> deletions = local_.read([&](Tables& tables) {
      if (std::exchange(drained_opening_, local_.openings()) != local_.openings())
        drained_ = tables.erased(places);
      std::vector<Deletion> batch;
      for (auto& [number, key] : tables.deletions_after(drained_, kRowsAtOnce)) {
        if (replicator_) key.shelf = replicator_->in_full(key.shelf);
        batch.push_back({key, tables.users(key)});
        last = number;
      }
      return batch;
    });
    if (deletions.empty()) return;
    erase(deletions);
    drained_ = last;
    local_.write([&](Tables& tables) { tables.mark_erased(places, last); });
  }
}

void Store::sweep(std::chrono::seconds elapsed) {
  if (!local_.exists()) return;
  std::optional<int64_t> earliest;
  local_.write([&](Tables& tables) {
    Database& database = tables.database();
    const std::chrono::seconds watched(database.run(
        "UPDATE state SET reading = min(reading, ?), watched = watched + ? RETURNING watched",
        now_(), elapsed.count()));
    if (watched < kSweepInterval) return;
    earliest = database.run("SELECT reading FROM state");
    database.run("UPDATE state SET reading = ?, watched = 0", now_());
  });
  if (!earliest) return;
  for (size_t purged = kRowsAtOnce; purged == kRowsAtOnce;)
    local_.write([&](Tables& tables) { purged = tables.purge(*earliest, kRowsAtOnce); });
  local_.scrub();
}

std::chrono::milliseconds Store::tend() {
  const auto elapsed = std::chrono::floor<std::chrono::seconds>(Clock::now() - tended_);
  tended_ += elapsed;
  try {
    if (elapsed.count() > 0) sweep(elapsed);
  } catch (const std::exception& error) {
    spdlog::debug("store: it is not swept: {}", error.what());
  }
  return std::chrono::minutes(1);
}

}  // namespace reprise::store
