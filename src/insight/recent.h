#pragma once

#include <cstddef>
#include <cstdint>
#include <unordered_map>
#include <utility>

namespace reprise::insight {

/// Values by hash. It keeps those of the last `least` keys that were written, and up to twice as
/// many.
template <class Value>
class Recent {
 public:
  explicit Recent(size_t least) : least_(least) {}

  /// Null if the key has no value. Pointers and references are valid until the next write.
  const Value* find(uint64_t key) const {
    for (const Map* map : {&newer_, &older_}) {
      if (const auto found = map->find(key); found != map->end()) return &found->second;
    }
    return nullptr;
  }

  Value& operator[](uint64_t key) {
    if (const auto found = newer_.find(key); found != newer_.end()) return found->second;
    auto old = older_.extract(key);
    if (newer_.size() == least_) older_ = std::exchange(newer_, {});
    return old ? newer_.insert(std::move(old)).position->second : newer_[key];
  }

 private:
  using Map = std::unordered_map<uint64_t, Value>;

  size_t least_;
  Map newer_;
  Map older_;
};

}  // namespace reprise::insight
