#pragma once

#include <atomic>
#include <cstddef>
#include <filesystem>
#include <memory>
#include <mutex>
#include <string>

#include "compose/composition.h"
#include "server/shared_state.h"
#include "server/turn_store.h"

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
  Composer(const std::filesystem::path& cache_folder, ComposerOptions options,
           SharedState shared = {});

  /// With the Skills as their files are now. Logs them when they have changed.
  compose::Settings settings();

  /// Differs wherever a request could be laid out differently.
  std::string digest();

  /// That of one of a tenant's namespaces. This must outlive it.
  compose::Memory memory(const std::string& tenant, const std::string& space);

 private:
  template <class Work>
  auto with_store(Work work);
  void fetch(const std::string& tenant, const std::vector<std::string>& names);

  ComposerOptions options_;
  SharedState shared_;
  compose::SkillFolder folder_;
  std::mutex mutex_;
  std::shared_ptr<const compose::SkillSet> logged_;
  std::string digest_;
  TurnStore stored_;
  TurnStore spare_;  // For what the folder does not take.
  std::atomic<bool> warned_ = false;
};

}  // namespace reprise
