#pragma once

#include <span>
#include <string>
#include <vector>

#include "base/clock.h"
#include "base/periodic.h"
#include "serving/model_registry.h"

namespace reprise {

/// A deleted response or handle leaves its text in pages, in records and in the semantic cache.
/// This erases it there, also in the background. At its start and hourly, it rids the disk and the
/// ledger of owners that the store has dropped or never got. Safe to use from any thread.
class Eraser {
 public:
  /// Both must outlive this.
  Eraser(Services& services, ModelRegistry& models);

  /// Catches up with all deletions so far, whichever server or command has made them. Throws
  /// RequestError if a tier cannot erase now.
  void erase_deleted();
  /// As `Store::remove`, and then erases. The deletion holds even if the erasing has to wait.
  bool remove(const store::Key& key);

 private:
  using Loaded = std::span<ServedModel* const>;

  std::vector<std::string> places(Loaded models) const;
  void erase_text_of(Loaded models, std::span<const store::Deletion> all);
  void erase_orphans(Loaded models);

  Services& services_;
  ModelRegistry& models_;
  Clock::time_point orphans_due_;
  Periodic thread_;
};

}  // namespace reprise
