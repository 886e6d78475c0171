// A deleted response or handle leaves its text in other places too: in pages, in records and in the
// answer cache.
#pragma once

#include "base/clock.h"
#include "base/periodic.h"
#include "serving/local_model.h"

namespace reprise {

/// Erases it there, for all deletions so far, whichever server or command has made them. Throws
/// RequestError if a tier cannot do that now.
void erase_deleted(LocalModel& local);

/// As `Store::remove`, and then erases. The deletion holds even if the erasing has to be done
/// later.
bool delete_and_erase(LocalModel& local, const store::Key& key);

/// Erases in the background, for as long as it lasts. At its start and from time to time, it also
/// rids the disk and the ledger of owners that the store has dropped or never got.
class Eraser {
 public:
  explicit Eraser(LocalModel& local);

 private:
  Clock::time_point orphans_due_;
  Periodic thread_;
};

}  // namespace reprise
