#include "store/replicator.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <ranges>
#include <thread>
#include <utility>

namespace reprise::store {
namespace {

using std::chrono::milliseconds;

// Every running worker notices Valkey's return within this time, and says what it still has.
constexpr milliseconds kNotice{1500};
// A snapshot of Valkey may bring back pages and records that were erased this many seconds ago.
// They live for a day, and clocks differ.
constexpr int64_t kSnapshotReach = int64_t{2} * 86'400;

std::string cursor_of(Tables& tables) {
  Database::Rows row = tables.database().query("SELECT cursor FROM state");
  return row.next() ? row.text(0) : "";
}

void set_cursor(Tables& tables, const std::string& cursor) {
  tables.database().run("UPDATE state SET cursor = ?", cursor);
}

}  // namespace

Replicator::Replicator(LocalStore& local, remote::Valkey& valkey, std::function<int64_t()> now,
                       std::span<const std::string> tenants)
    : local_(local), remote_(valkey, tenants), now_(std::move(now)) {}

// Runs `work`, and returns whether Valkey was reachable throughout.
template <class Work>
bool Replicator::attempt(Work work) try {
  work();
  return true;
} catch (const RemoteStore::Unreachable&) {
  has_failed_ = true;
  return false;
}

void Replicator::catch_up() {
  attempt([this] {
    if (const milliseconds recovering = pull_deletions(); recovering.count() > 0) {
      std::this_thread::sleep_for(std::min(recovering, kNotice));
      pull_deletions();
    }
  });
}

// Takes in the fleet's deletions. Returns for how long other workers may still be restoring theirs.
milliseconds Replicator::pull_deletions() {
  while (true) {
    const std::string cursor = local_.read(cursor_of);
    const RemoteStore::News news = remote_.news_after(cursor.empty() ? "+" : cursor);
    if (news.is_lost) {
      join(!cursor.empty());
      return cursor.empty() ? news.recovering : kNotice;
    }
    if (news.cursor != cursor) {
      local_.write([&](Tables& tables) {
        if (cursor_of(tables) != cursor) return;  // Another thread has taken them in.
        for (const Key& key : news.deletions) {
          if (key.policy().is_dependent) {
            tables.drop(key);
          } else if (!tables.is_deleted(key)) {
            tables.drop(key, now_() + kTombstoneLifetime);
          }
        }
        set_cursor(tables, news.cursor);
      });
      if (!news.deletions.empty()) local_.scrub();
    }
    has_caught_up_ = has_caught_up_ || !news.has_more;
    if (!news.has_more) return news.recovering;
  }
}

// With no cursor in the log of deletions, a worker compares all that it has.
void Replicator::join(bool has_lost_data) {
  if (has_lost_data) {
    remote_.note_recovery(kNotice);
    remote_.note_backlog(kNotice);
  }
  const std::string cursor = remote_.join();
  local_.write([&](Tables& tables) {
    set_cursor(tables, cursor);
    if (has_lost_data) tables.repeat_deletions(now_() + kTombstoneLifetime - kSnapshotReach);
    tables.mark_all_unsent();
  });
  has_caught_up_ = true;
}

void Replicator::sync(std::span<const Key> keys) {
  attempt([&] { reconcile(keys); });
}

void Replicator::sync(const Shelf& shelf) {
  attempt([&] {
    const std::map<std::string, std::optional<int64_t>> shared = remote_.list(shelf);
    std::vector<Key> differing;
    local_.read([&, now = now_()](Tables& tables) {
      const std::map<std::string, int64_t> own = tables.expiries(shelf);
      for (const auto& [id, expires] : own) {
        const auto listed = shared.find(id);
        if (listed == shared.end() ? expires > now : listed->second != expires)
          differing.push_back({shelf, id});
      }
      for (const auto& [id, expires] : shared) {
        if (!own.contains(id) && expires.value_or(INT64_MAX) > now &&
            !tables.is_deleted({shelf, id}))
          differing.push_back({shelf, id});
      }
    });
    reconcile(differing);
  });
}

void Replicator::reconcile(std::span<const Key> keys) {
  std::vector<RemoteStore::State> states = remote_.look_up(keys);
  for (size_t at = 0; at < keys.size(); ++at) reconcile(keys[at], std::move(states[at]));
}

void Replicator::reconcile(const Key& key, RemoteStore::State shared) {
  struct Own {
    int64_t unsent = 0;
    bool is_deleted = false;
    std::optional<Item> item;
    std::vector<Owner> holders;
  };
  const auto look = [&](Tables& tables) {
    return Own{tables.unsent(key), tables.is_deleted(key), tables.read(key), tables.holders(key)};
  };
  // The first value of a dependent item stays.
  const auto replaces = [&](const std::optional<Item>& one, const std::optional<Item>& other) {
    return one && (!other || (!key.policy().is_dependent && one->is_newer_than(*other)));
  };

  Own own = local_.read(look);
  if (shared.is_deleted && !own.is_deleted) {
    local_.write([&](Tables& tables) { tables.drop(key, now_() + kTombstoneLifetime); });
    local_.scrub();
    own = local_.read(look);
  } else if (!own.is_deleted && replaces(shared.item, own.item)) {
    fetch(*shared.item);
    own = local_.read(look);
  }

  const bool is_unannounced = own.is_deleted && (!shared.is_deleted || shared.is_format_1);
  if (is_unannounced) remote_.announce_deletion(key);
  const bool is_lacking = own.item && (shared.is_format_1 || replaces(own.item, shared.item));
  if (is_lacking) remote_.write(*own.item, now_());
  if (!is_unannounced && !is_lacking && own.unsent == 0) return;
  remote_.hold(key, own.holders);
  if (own.is_deleted) {
    remote_.drop(key);
  } else if (own.item && (is_lacking || key.policy().is_dependent)) {
    renew_chain(key);
  }
  local_.write([&](Tables& tables) { tables.mark_sent({own.unsent, key}); });
}

// Stores an item with those that it continues, since part of a conversation would be a wrong one.
void Replicator::fetch(Item item) {
  std::vector<Item> chain;
  chain.push_back(std::move(item));
  while (!chain.back().parent.empty()) {
    const Key parent = chain.back().parent_key();
    if (local_.read([&](Tables& tables) { return tables.has(parent); })) break;
    std::optional<Item> earlier = remote_.look_up({&parent, 1}).front().item;
    if (!earlier) return;
    chain.push_back(std::move(*earlier));
  }
  const Key key = chain.front().key;
  std::vector<Owner> holders;
  if (key.policy().is_dependent) {
    holders = remote_.holders(key);
    if (holders.empty()) holders.push_back(Owner::kListed);  // Nothing tells who has used it.
  }
  local_.write([&](Tables& tables) {
    if (tables.is_deleted(key)) return;
    for (Item& next : std::views::reverse(chain)) tables.write(std::move(next));
    for (const Owner holder : holders) tables.hold(key, holder);
    tables.make_room(key, now_());
  });
}

// A conversation lives as long as its end does. What Valkey has evicted of it is sent again.
void Replicator::renew_chain(const Key& key) {
  const std::vector<Key> gone =
      remote_.renew(local_.read([&](Tables& tables) { return tables.chain(key); }));
  if (gone.empty()) return;
  remote_.note_backlog(kNotice);
  local_.write([&](Tables& tables) {
    for (const Key& earlier : gone) {
      if (tables.unsent(earlier) == 0) tables.mark_unsent(earlier);
    }
  });
}

void Replicator::announce_deletion(const Key& key) {
  if (attempt([&] { remote_.announce_deletion(key); })) return;
  throw RequestError(Fault::kUnavailable, "",
                     "the {} is not deleted, since Valkey is down or refuses writes, and other "
                     "workers would keep it; try again",
                     key.policy().name);
}

void Replicator::confirm_absence(const Key& key) {
  bool has_backlog = true;
  if (!has_failed_) attempt([&] { has_backlog = remote_.has_backlog(); });
  if (!has_backlog) return;
  throw RequestError(Fault::kUnavailable, "",
                     "this worker has no copy of that {}, and Valkey is down, refuses writes or is "
                     "catching up; try again",
                     key.policy().name);
}

void Replicator::confirm_presence(const Key& key) {
  if (has_caught_up_ || !local_.read([&](Tables& tables) {
        return !cursor_of(tables).empty() && tables.unsent(key) == 0;
      }))
    return;
  throw RequestError(Fault::kUnavailable, "",
                     "this worker has not reached Valkey since it started, so it cannot tell "
                     "whether that {} was deleted; try again",
                     key.policy().name);
}

milliseconds Replicator::step() {
  constexpr size_t kAtOnce = 32;
  constexpr milliseconds kPause{100};
  try {
    const bool is_up = attempt([this] {
      pull_deletions();
      const std::vector<Numbered> unsent =
          local_.read([](Tables& tables) { return tables.first_unsent(kAtOnce); });
      // Others may have been refused too, and have yet to notice that this is over.
      if (has_failed_ || unsent.size() == kAtOnce) remote_.note_backlog(kNotice);
      has_failed_ = false;
      for (const Numbered& change : unsent) {
        try {
          reconcile({&change.key, 1});
        } catch (const Error& error) {
          spdlog::warn("store: {} is not shared: {}", change.key.id, error.what());
          local_.write([&](Tables& tables) { tables.mark_sent(change); });
        }
      }
      if (!unsent.empty()) return;
      remote_.has_backlog();
      remote_.await_news(local_.read(cursor_of));
    });
    has_warned_ = false;
    return is_up ? milliseconds(0) : kPause;
  } catch (const std::exception& error) {
    if (!std::exchange(has_warned_, true)) spdlog::warn("store: {}", error.what());
    return kNotice;
  }
}

}  // namespace reprise::store
