#pragma once

#include <atomic>
#include <cstddef>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "compose/composition.h"
#include "store/store.h"

namespace reprise {

struct ComposerOptions {
  /// A folder, or empty.
  std::string skills;
  bool stabilize = false;
  size_t compact_at = 0;
};

/// What a server's layouts share: its Skills, its settings and its memory. Safe to use from any
/// thread.
class Composer {
 public:
  /// `store` outlives this.
  Composer(store::Store& store, ComposerOptions options);

  /// With the Skills as their files are now. Logs them when they have changed.
  compose::Settings settings();

  /// Differs wherever a request could be laid out differently.
  std::string digest();

  /// That of one of a tenant's namespaces. What is found or added there is kept for `holder`, which
  /// a request that only counts tokens does without. This must outlive it.
  compose::Memory memory(const std::string& tenant, const std::string& cache_namespace,
                         std::optional<Owner> holder = Owner::kListed);

 private:
  template <class Work>
  auto with_store(Work work);

  ComposerOptions options_;
  compose::SkillFolder folder_;
  std::mutex mutex_;
  std::shared_ptr<const compose::SkillSet> logged_;
  std::string digest_;
  store::Store& stored_;
  store::Store spare_{""};  // For what the folder does not take.
  std::atomic<bool> warned_ = false;
};

}  // namespace reprise
