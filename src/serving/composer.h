#pragma once

#include <atomic>
#include <cstddef>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "compose/composition.h"
#include "serving/served_encoder.h"
#include "store/store.h"

namespace reprise {

struct ComposerOptions {
  /// The folder of Skills, or empty.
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

  /// The settings, with the Skills as their files are now. Logs the Skills when they have changed.
  compose::Settings settings();

  /// Has deferred tools found with this model too. It is called before any request comes.
  void search_with(ServedEncoder& embedder) { embedder_ = &embedder; }
  /// For `compose::Settings`, and null if there is no such model.
  compose::Embed embed_for(const std::string& tenant, const std::string& cache_namespace) const;

  /// Differs wherever a request could be laid out differently.
  std::string digest();

  /// The stored turns and summaries of one of a tenant's namespaces. What is found or added there
  /// is kept for `holder`, which a request that only counts tokens does without. The composer must
  /// outlive the result.
  compose::Memory memory(const std::string& tenant, const std::string& cache_namespace,
                         std::optional<Owner> holder = Owner::kListed);

 private:
  template <class Work>
  auto with_store(Work work);

  ComposerOptions options_;
  compose::SkillFolder folder_;
  ServedEncoder* embedder_ = nullptr;
  std::mutex mutex_;
  std::shared_ptr<const compose::SkillSet> logged_;
  std::string digest_;
  store::Store& stored_;
  store::Store spare_{""};  // In memory, for when the cache folder cannot be written.
  std::atomic<bool> warned_ = false;
};

}  // namespace reprise
