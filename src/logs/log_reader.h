// Finds logs, and reads them whatever their formats.
#pragma once

#include <cstddef>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "logs/entry.h"

namespace reprise::logs {

struct LogPath {
  std::string path;
  /// On the disk. 0 for a pipe.
  size_t bytes = 0;
  /// It was found in a folder, so it may be no log at all.
  bool is_found = false;
};

bool has_log_name(std::filesystem::path path);

/// The files at these paths, and those in and below folders there whose names are like a log's.
/// The path `-` is standard input. Throws Error.
std::vector<LogPath> find_logs(const std::vector<std::string>& paths);

/// Those of the agents' usual folders of transcripts that exist.
std::vector<std::string> transcript_folders();

struct LogHandlers {
  std::function<void(Entry)> take;
  /// A line is left out. Without a line, the rest of the file is.
  std::function<void(size_t file, std::optional<size_t> line, const std::string& why)> leave_out;
  /// How far it has come, in the files' bytes.
  std::function<void(size_t bytes)> progress;
};

/// Hands on each request once, in the order of their times. Those of a single plain log with no
/// replies' ids come in its own order. Throws Error if no file has a request.
void read_logs(const std::vector<LogPath>& files, const LogHandlers& handlers);

}  // namespace reprise::logs
