#include "semantic_cache/index.h"

// Otherwise the library reads past the end of a list of links, to prefetch the next.
#define NO_MANUAL_VECTORIZATION
#include <hnswlib/hnswlib.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <exception>
#include <utility>

namespace reprise::semantic {

class Index::Graph final : hnswlib::SpaceInterface<float> {
 public:
  explicit Graph(size_t bytes) : bytes_(bytes), graph_(this, kBatch, kLinks, kBreadth) {
    graph_.setEf(kBreadth);
  }

  size_t size() const { return graph_.cur_element_count; }
  int64_t last() const { return last_; }

  void add(int64_t number, const Embedding& embedding) {
    const std::unique_lock lock = take_turn();
    if (size() == graph_.getMaxElements()) graph_.resizeIndex(size() * 3 / 2);
    if (embedding.size() == bytes_) graph_.addPoint(embedding.data(), static_cast<size_t>(number));
    last_ = number;
  }

  void forget(int64_t number) {
    const std::unique_lock lock = take_turn();
    const auto node = graph_.label_lookup_.find(static_cast<size_t>(number));
    if (node != graph_.label_lookup_.end() && !graph_.isMarkedDeleted(node->second))
      graph_.markDelete(node->first);
  }

  /// Returns the number of the last entry that the graph has.
  int64_t search(const Embedding& query, size_t most, std::vector<Neighbour>& found) {
    const std::unique_lock lock = take_turn();
    if (query.size() != bytes_) return 0;
    for (auto heap = graph_.searchKnn(query.data(), most); !heap.empty(); heap.pop())
      found.push_back({static_cast<int64_t>(heap.top().second), 1 - heap.top().first});
    return last_;
  }

 private:
  static constexpr size_t kLinks = 16;
  static constexpr size_t kBreadth = 128;

  // With one mutex, the builder would take it again before a search has woken.
  std::unique_lock<std::mutex> take_turn() {
    const std::scoped_lock next_in_line(queue_);
    return std::unique_lock(mutex_);
  }

  size_t get_data_size() override { return bytes_; }
  void* get_dist_func_param() override { return &bytes_; }
  hnswlib::DISTFUNC<float> get_dist_func() override {
    return [](const void* a, const void* b, const void* bytes) {
      const size_t size = *static_cast<const size_t*>(bytes);
      return 1 -
             similarity({static_cast<const char*>(a), size}, {static_cast<const char*>(b), size});
    };
  }

  size_t bytes_;
  std::mutex queue_;
  std::mutex mutex_;
  hnswlib::HierarchicalNSW<float> graph_;
  std::atomic<int64_t> last_ = 0;
};

Index::Index(Store& store) : store_(store) {}

Index::~Index() {
  stopping_ = true;
}

std::shared_ptr<Index::Graph> Index::graph_of(const std::string& scope) {
  const std::scoped_lock lock(mutex_);
  const auto found = graphs_.find(scope);
  return found == graphs_.end() ? nullptr : found->second;
}

std::vector<Neighbour> Index::nearest(const std::string& scope, const Embedding& query,
                                      size_t most) {
  std::vector<Neighbour> found;
  const std::shared_ptr<Graph> graph = graph_of(scope);
  const int64_t searched = graph ? graph->search(query, most, found) : 0;
  size_t scanned = 0;
  store_.scan(scope, searched, INT64_MAX, [&](int64_t number, std::string_view embedding) {
    if (embedding.size() == query.size()) found.push_back({number, similarity(query, embedding)});
    ++scanned;
  });
  if (scanned >= kBatch && builder_.backlog() == 0) builder_.post([this, scope] { build(scope); });
  most = std::min(most, found.size());
  std::ranges::partial_sort(found, found.begin() + static_cast<ptrdiff_t>(most), std::greater(),
                            &Neighbour::similarity);
  found.resize(most);
  return found;
}

void Index::forget(const std::string& scope, int64_t number) {
  if (const std::shared_ptr<Graph> graph = graph_of(scope)) graph->forget(number);
}

void Index::build(const std::string& scope) try {
  drop_stale_graphs();
  std::shared_ptr<Graph> graph = graph_of(scope);
  while (!stopping_) {
    std::vector<std::pair<int64_t, Embedding>> batch;
    store_.scan(scope, graph ? graph->last() : 0, kBatch,
                [&](int64_t number, std::string_view bytes) { batch.emplace_back(number, bytes); });
    if (batch.empty()) return;
    if (!graph) {
      const std::scoped_lock lock(mutex_);
      graphs_[scope] = graph = std::make_shared<Graph>(batch.front().second.size());
    }
    for (const auto& [number, embedding] : batch) graph->add(number, embedding);
  }
} catch (const std::exception& error) {
  spdlog::warn("answers: some are not indexed: {}", error.what());
}

// A graph keeps the nodes of entries that have gone, so it is built anew once those are more than
// half.
void Index::drop_stale_graphs() {
  std::unique_lock lock(mutex_);
  const std::map graphs = graphs_;
  for (const auto& [scope, graph] : graphs) {
    lock.unlock();
    const bool is_stale = graph->size() > 2 * store_.count(scope);
    lock.lock();
    if (is_stale) graphs_.erase(scope);
  }
}

}  // namespace reprise::semantic
