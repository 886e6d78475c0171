// A deleted response or handle leaves its text in other places too: in pages, in records and in the
// answer cache.
#pragma once

#include "base/periodic.h"
#include "server/local_model.h"

namespace reprise {

/// Erases it there, for all deletions so far, whichever server or command has made them. Throws
/// RequestError if a tier cannot do that now.
void erase_deleted(LocalModel& local);

/// The same, for a caller whose deletion holds even if the erasing has to be done later.
void try_erase_deleted(LocalModel& local);

/// Does so in the background, for as long as it lasts.
class Eraser {
 public:
  explicit Eraser(LocalModel& local);

 private:
  Periodic thread_;
};

}  // namespace reprise
