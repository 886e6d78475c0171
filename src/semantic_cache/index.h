#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "base/workers.h"
#include "semantic_cache/store.h"

namespace reprise::semantic {

struct Neighbour {
  int64_t number = 0;
  float similarity = 0;
};

/// Finds the nearest embeddings of a scope. Safe to use from any thread.
///
/// A large scope has an HNSW graph, which a thread builds from the store. What is newer than the
/// graph is scanned, so start-up reads nothing and other servers' entries are found at once.
class Index {
 public:
  /// With fewer entries outside a graph, a scan is as quick.
  static constexpr size_t kBatch = 512;

  explicit Index(Store& store);
  Index(const Index&) = delete;
  Index& operator=(const Index&) = delete;
  ~Index();

  /// Up to `most` entries, the nearest first. Some may have left the store.
  std::vector<Neighbour> nearest(const std::string& scope, const Embedding& query, size_t most);
  /// Call this for an entry that has left the store.
  void forget(const std::string& scope, int64_t number);

  void wait_until_built() { builder_.wait_until_idle(); }

 private:
  class Graph;

  void build(const std::string& scope);
  void drop_stale_graphs();
  std::shared_ptr<Graph> graph_of(const std::string& scope);

  Store& store_;
  std::mutex mutex_;
  std::map<std::string, std::shared_ptr<Graph>> graphs_;
  std::atomic<bool> stopping_ = false;
  Workers builder_{1};  // Last, since its thread uses the other members.
};

}  // namespace reprise::semantic
