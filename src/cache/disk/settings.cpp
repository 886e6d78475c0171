#include "cache/disk/settings.h"

#include <algorithm>
#include <exception>

#include "cache/disk/index.h"

namespace reprise::disk {

size_t default_budget_of(size_t room) {
  constexpr size_t kMost = size_t{20} << 30U;
  return std::min(room / 4, kMost);
}

size_t default_budget(const std::filesystem::path& cache_folder) {
  const Folder folder(cache_folder);
  size_t room = 0;
  try {
    make_private_folder(folder.path());
    room = std::filesystem::space(folder.path()).available;
    if (std::optional<Index> index = Index::read(folder)) room += index->footprint();
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the tier reports it.
  }
  return default_budget_of(room);
}

}  // namespace reprise::disk
