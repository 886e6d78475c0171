#include "cache/disk/settings.h"

#include <algorithm>
#include <exception>

#include "cache/disk/index.h"

namespace reprise::disk {

size_t default_budget_of(size_t room) {
  constexpr size_t kMost = size_t{20} << 30U;
  return std::min(room / 4, kMost);
}

Claim Claim::of(const std::filesystem::path& cache_folder, std::optional<size_t> budget,
                size_t weight_bytes) {
  if (budget == 0U) return {};
  const Folder folder(cache_folder);
  size_t room = 0;
  size_t filled = 0;
  try {
    make_private_folder(folder.path());
    room = std::filesystem::space(folder.path()).available + weight_bytes;
    if (std::optional<Index> index = Index::read(folder)) filled = index->footprint();
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the tier reports it.
  }
  const size_t bytes = budget.value_or(default_budget_of(room + filled));
  return {bytes, bytes - std::min(bytes, filled)};
}

}  // namespace reprise::disk
