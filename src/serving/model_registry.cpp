#include "serving/model_registry.h"

#include <fmt/ranges.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <array>
#include <utility>

#include "base/error.h"
#include "base/text.h"

namespace reprise {
namespace {

const char* work_of(ModelKind kind) {
  constexpr std::array kWords = {"writes replies", "gives embeddings", "ranks documents"};
  return kWords.at(static_cast<size_t>(kind));
}

void check_kind(const ModelRegistry::Listing& model, ModelKind kind) {
  if (model.kind.value_or(kind) == kind) return;
  throw RequestError(Fault::kUnsupported, "model",
                     "{} {}, and this route needs a model that {}; a server can have both, as in "
                     "'reprise serve A B'",
                     model.names.front(), work_of(model.kind.value_or(kind)), work_of(kind));
}

}  // namespace

void ModelRegistry::add(std::vector<std::string> names, const std::optional<FoundModel>& found,
                        std::function<FoundModel()> find) {
  Entry& entry = entries_.emplace_back(Entry{{std::move(names)}, std::move(find)});
  if (!found) return;
  entry.listing.kind = found->kind;
  entry.listing.context = found->context;
}

const ModelRegistry::Entry* ModelRegistry::entry_named(const std::string& name) const {
  std::vector<std::string> known;
  for (const Entry& entry : entries_) {
    if (entries_.size() == 1 || std::ranges::count(entry.listing.names, name) > 0) return &entry;
    known.insert(known.end(), entry.listing.names.begin(), entry.listing.names.end());
  }
  throw RequestError(Fault::kUnknownModel, "model", "there is no model '{}'; this server has {}",
                     excerpt(name), fmt::join(known, ", "));
}

ModelRegistry::Entry& ModelRegistry::choose(const std::string& name, ModelKind kind) {
  const Entry* named = name.empty() ? nullptr : entry_named(name);
  const auto found = std::ranges::find_if(entries_, [&](const Entry& entry) {
    return named != nullptr ? &entry == named : entry.listing.kind == kind;
  });
  Entry& entry = found != entries_.end() ? *found : entries_.front();
  check_kind(entry.listing, kind);
  return entry;
}

void ModelRegistry::wait(Lock& lock, const std::function<bool()>& client_gone) {
  changed_.wait_for(lock, std::chrono::milliseconds(200));
  if (is_stopped_) throw RequestError(Fault::kUnavailable, "", "the server is stopping");
  if (client_gone()) throw RequestError(Fault::kClientGone, "", "the client closed its connection");
}

// Requests that wait for a load count as its users, so they are all served before it can go again.
ModelRegistry::Lease ModelRegistry::acquire(const std::string& name, ModelKind kind,
                                            const std::function<bool()>& client_gone) {
  Lease lease;  // Its end takes the lock, so it goes after that.
  Lock lock(mutex_);
  Entry& entry = choose(name, kind);
  while (true) {
    while (entry.state == State::kLeaving || (entry.state == State::kUnloaded && is_loading_))
      wait(lock, client_gone);
    ++entry.users;
    lease = Lease(&entry.resident, [this, &entry](ResidentModel* /*resident*/) {
      const std::scoped_lock own(mutex_);
      entry.last_use = ++uses_;
      if (--entry.users == 0 && entry.state == State::kLeaving) changed_.notify_all();
    });
    entry.last_use = ++uses_;
    if (entry.state == State::kUnloaded) load(entry, lock, client_gone);
    while (entry.state == State::kLoading) wait(lock, client_gone);
    if (entry.state != State::kUnloaded) break;
    // Without a failure, the request that was loading it has gone, and this one takes over.
    if (!entry.failure.empty()) throw RequestError(Fault::kInternal, "model", "{}", entry.failure);
    lock.unlock();
    lease.reset();
    lock.lock();
  }
  check_kind(entry.listing, kind);
  return lease;
}

ResidentModel& ModelRegistry::pin(const std::string& name, ModelKind kind) {
  const Lease lease = acquire(name, kind, [] { return false; });
  const std::scoped_lock lock(mutex_);
  choose(name, kind).is_pinned = true;
  return *lease;
}

// The file is checked first, so that no model goes for one that is missing or damaged.
void ModelRegistry::load(Entry& entry, Lock& lock, const std::function<bool()>& client_gone) {
  if (is_stopped_) throw RequestError(Fault::kUnavailable, "", "the server is stopping");
  is_loading_ = true;
  entry.state = State::kLoading;
  entry.failure.clear();
  changed_.notify_all();
  const auto end = [&](State state) {
    if (!lock) lock.lock();
    is_loading_ = false;
    entry.state = state;
    changed_.notify_all();
  };
  try {
    lock.unlock();
    const FoundModel found = entry.find();
    lock.lock();
    entry.listing.kind = found.kind;
    entry.listing.context = found.context;
    while (Entry* victim = victim_for(entry, found.bytes)) unload(*victim, lock, client_gone);
    lock.unlock();
    ResidentModel resident = found.load();
    lock.lock();
    if (is_stopped_) throw RequestError(Fault::kUnavailable, "", "the server is stopping");
    swap_resident(entry, std::move(resident), lock);
    if (const auto& chat = entry.resident.chat) entry.listing.context = chat->runtime.context();
    end(State::kLoaded);
  } catch (const RequestError&) {
    end(State::kUnloaded);
    throw;
  } catch (const std::exception& error) {
    end(State::kUnloaded);
    entry.failure = entries_.size() == 1 ? error.what()
                                         : fmt::format("{} cannot be loaded: {}",
                                                       entry.listing.names.front(), error.what());
  }
}

// Null if `entry` has room, or nothing is left to unload. An idle model goes before a busy one.
ModelRegistry::Entry* ModelRegistry::victim_for(const Entry& entry, size_t bytes) {
  size_t chat_models = entry.listing.kind == ModelKind::kChat ? 1 : 0;
  for (const Entry& other : entries_) {
    bytes += other.resident.bytes;
    chat_models += other.resident.chat ? 1 : 0;
  }
  Entry* victim = nullptr;
  const auto rank = [](const Entry& each) { return std::pair(each.users > 0, each.last_use); };
  for (Entry& other : entries_) {
    const bool helps =
        bytes > limits_.bytes || (chat_models > limits_.chat_models && other.resident.chat);
    if (other.state == State::kLoaded && helps && !other.is_pinned &&
        (victim == nullptr || rank(other) < rank(*victim)))
      victim = &other;
  }
  return victim;
}

void ModelRegistry::unload(Entry& entry, Lock& lock, const std::function<bool()>& client_gone) {
  entry.state = State::kLeaving;
  try {
    while (entry.users > 0) wait(lock, client_gone);
  } catch (const RequestError&) {
    entry.state = State::kLoaded;
    throw;
  }
  swap_resident(entry, {}, lock);
  entry.state = State::kUnloaded;
  spdlog::info("unloaded {}, to make room", entry.listing.names.front());
}

// A model that goes stores its cache first, which may take long, so only `with_loaded` waits.
void ModelRegistry::swap_resident(Entry& entry, ResidentModel next, Lock& lock) {
  lock.unlock();
  {
    const std::scoped_lock residents(residents_mutex_);
    lock.lock();
    std::swap(entry.resident, next);
    lock.unlock();
    next = {};
  }
  lock.lock();
}

std::vector<ModelRegistry::Listing> ModelRegistry::list() const {
  std::vector<Listing> all;
  const std::scoped_lock lock(mutex_);
  for (const Entry& entry : entries_)
    all.emplace_back(entry.listing).is_loaded = entry.state == State::kLoaded;
  return all;
}

std::string ModelRegistry::title() const {
  std::string names;
  for (const Listing& model : list()) names += (names.empty() ? "" : ", ") + model.names.front();
  return names;
}

std::optional<std::string> ModelRegistry::failure() const {
  const std::scoped_lock lock(mutex_);
  for (const Entry& entry : entries_) {
    if (!entry.resident.chat) continue;
    if (auto cause = entry.resident.chat->runtime.failure()) return cause;
  }
  return std::nullopt;
}

ModelRegistry::Listing ModelRegistry::describe(const std::string& name) const {
  const std::scoped_lock lock(mutex_);
  const Entry& entry = *entry_named(name);
  Listing listing = entry.listing;
  listing.is_loaded = entry.state == State::kLoaded;
  return listing;
}

void ModelRegistry::with_loaded(
    const std::function<void(std::span<ServedModel* const>)>& visit) const {
  const std::shared_lock residents(residents_mutex_);
  std::vector<const Entry*> loaded;
  Lock lock(mutex_);
  for (const Entry& entry : entries_) {
    if (entry.resident.chat) loaded.push_back(&entry);
  }
  std::ranges::sort(loaded, std::greater(), &Entry::last_use);
  lock.unlock();
  std::vector<ServedModel*> models(loaded.size());
  std::ranges::transform(loaded, models.begin(),
                         [](const Entry* each) { return each->resident.chat.get(); });
  visit(models);
}

void ModelRegistry::stop() {
  Lock lock(mutex_);
  is_stopped_ = true;
  changed_.notify_all();
  lock.unlock();
  with_loaded([](auto models) {
    for (ServedModel* served : models) served->runtime.stop();
  });
}

}  // namespace reprise
