// The dashboard's page: as a server hands it out, and as one file that holds a log's records.
#pragma once

#include <cstddef>
#include <filesystem>
#include <string>
#include <vector>

#include "base/files.h"
#include "insight/record.h"

namespace reprise::dashboard {

struct File {
  const char* path;
  std::string text;
  const char* type;
};

std::vector<File> served_files();

/// Writes the page as the records come. It takes its name once it is finished. Failures throw
/// Error.
class LogPage {
 public:
  /// A browser holds all of the page's records in memory, so later ones are left out.
  static constexpr size_t kMostRecords = 500'000;

  explicit LogPage(std::filesystem::path path);
  LogPage(const LogPage&) = delete;
  LogPage& operator=(const LogPage&) = delete;
  ~LogPage();

  /// `place` says where the record's request stands in the log.
  void add(const insight::Record& record, const std::string& place);
  /// `notes` are shown above the figures.
  void finish(const std::string& title, std::vector<std::string> notes);

 private:
  std::filesystem::path path_;
  PendingFile file_;
  size_t count_ = 0;
};

}  // namespace reprise::dashboard
