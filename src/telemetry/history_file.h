#pragma once

#include <filesystem>
#include <string>

#include "base/clock.h"
#include "insight/diagnosis.h"

namespace reprise {

/// Where one model's diagnosis outlasts the process, as docs/formats.md specifies it. It holds the
/// text of prompts, as the disk tier does. A failure is logged, and costs only explanations.
class HistoryFile {
 public:
  /// A file of another `kv_fingerprint` is ignored, since its pages would all seem evicted.
  HistoryFile(const std::filesystem::path& cache_folder, const std::string& model,
              const std::string& kv_fingerprint);

  /// Removes the files of all models.
  static void remove_all(const std::filesystem::path& cache_folder);

  void restore(insight::Diagnoser& diagnoser) const;
  /// `saved` is from `Diagnoser::save`.
  void write(const Json& saved);
  /// Whether a write now would keep within 100 KB a second.
  bool is_due() const { return Clock::now() >= due_; }

 private:
  std::filesystem::path path_;
  std::string header_;
  Clock::time_point due_;
};

}  // namespace reprise
