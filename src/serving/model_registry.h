#pragma once

#include <condition_variable>
#include <cstdint>
#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <shared_mutex>
#include <span>
#include <string>
#include <vector>

#include "serving/served_encoder.h"
#include "serving/served_model.h"

namespace reprise {

enum class ModelKind : uint8_t { kChat, kEmbedder, kReranker };

/// A model that is in memory. It has one of the two.
struct ResidentModel {
  std::unique_ptr<ServedModel> chat;
  std::unique_ptr<ServedEncoder> encoder;
  /// Of main memory, with its cache at its fullest.
  size_t bytes = 0;
};

/// A model whose file has been found and checked.
struct FoundModel {
  ModelKind kind = ModelKind::kChat;
  size_t context = 0;
  /// About what it will take.
  size_t bytes = 0;
  /// Throws Error.
  std::function<ResidentModel()> load;
};

/// The models that a process serves. It loads each when it is asked for, and unloads those that
/// were used least recently to make room. Safe to use from any thread.
class ModelRegistry {
 public:
  struct Limits {
    size_t bytes = SIZE_MAX;
    size_t chat_models = SIZE_MAX;
  };

  struct Listing {
    /// Replies have the first.
    std::vector<std::string> names;
    /// Unknown while the model cannot be found.
    std::optional<ModelKind> kind;
    size_t context = 0;
    bool is_loaded = false;
  };

  /// Keeps its model loaded. It must not outlive the registry.
  using Lease = std::shared_ptr<ResidentModel>;

  explicit ModelRegistry(Limits limits) : limits_(limits) {}

  /// Models are added before any other call. `find` is called again for each load, and throws
  /// Error.
  void add(std::vector<std::string> names, const std::optional<FoundModel>& found,
           std::function<FoundModel()> find);

  /// An empty name means the first model of that kind, and any name means the only model. Waits for
  /// loading, and for the replies of a model that has to go. Throws RequestError.
  Lease acquire(const std::string& name, ModelKind kind, const std::function<bool()>& client_gone);

  /// Loads a model, and keeps it for good. Throws RequestError.
  ResidentModel& pin(const std::string& name, ModelKind kind);

  std::vector<Listing> list() const;
  /// The first names of all, for people to read.
  std::string title() const;
  /// As `Engine::failure`, of any that is loaded.
  std::optional<std::string> failure() const;
  /// Throws RequestError.
  Listing describe(const std::string& name) const;

  /// Calls `visit` with the chat models that are loaded, the last used first. Meanwhile none is
  /// unloaded, and none is still storing its cache on the way out.
  void with_loaded(const std::function<void(std::span<ServedModel* const>)>& visit) const;

  /// Ends all replies and stores the caches. Nothing is loaded afterwards.
  void stop();

 private:
  enum class State : uint8_t { kUnloaded, kLoading, kLoaded, kLeaving };

  struct Entry {
    Listing listing;
    std::function<FoundModel()> find;
    State state = State::kUnloaded;
    /// Changes only while `residents_mutex_` is held too.
    ResidentModel resident;
    /// Leases, and requests that wait for it to load.
    size_t users = 0;
    uint64_t last_use = 0;
    bool is_pinned = false;
    std::string failure;
  };

  using Lock = std::unique_lock<std::mutex>;

  // These need `mutex_` held.
  const Entry* entry_named(const std::string& name) const;
  Entry& choose(const std::string& name, ModelKind kind);
  void wait(Lock& lock, const std::function<bool()>& client_gone);
  void load(Entry& entry, Lock& lock, const std::function<bool()>& client_gone);
  Entry* victim_for(const Entry& entry, size_t bytes);
  void unload(Entry& entry, Lock& lock, const std::function<bool()>& client_gone);
  void swap_resident(Entry& entry, ResidentModel next, Lock& lock);

  Limits limits_;
  mutable std::shared_mutex residents_mutex_;  // Is taken before `mutex_`.
  mutable std::mutex mutex_;
  std::condition_variable changed_;
  std::list<Entry> entries_;
  uint64_t uses_ = 0;
  bool is_loading_ = false;
  bool is_stopped_ = false;
};

}  // namespace reprise
