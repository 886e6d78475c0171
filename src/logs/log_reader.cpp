#include "logs/log_reader.h"

#include <algorithm>
#include <array>
#include <filesystem>
#include <set>
#include <utility>

#include "base/error.h"
#include "base/machine.h"
#include "base/text.h"
#include "logs/formats.h"
#include "logs/json_records.h"
#include "logs/log_file.h"
#include "logs/spool.h"

namespace reprise::logs {
namespace {

namespace fs = std::filesystem;

constexpr const char* kKnownFormats =
    "transcripts of Claude Code, Codex CLI and pi, LiteLLM's logs, Langfuse's exports, "
    "OpenTelemetry's GenAI spans, HAR, OpenAI's and Anthropic's batch files, and JSON Lines or a "
    "JSON array of request bodies or of {\"request\", \"response\"}";

// The records of one file, each read by the first format that knows it.
class FileReader {
 public:
  struct UnknownFormat : std::exception {};

  FileReader(size_t file, const LogHandlers& handlers,
             std::function<void(Entry, bool is_plain)> take)
      : file_(file), handlers_(handlers), take_(std::move(take)) {}

  bool is_known() const { return is_known_; }

  void read(const Line& line) {
    std::optional<Reading> reading;
    size_t format = 0;
    bool is_parsed = false;
    try {
      Json record = parse_line(line);
      is_parsed = true;
      for (; format < readers_.size(); ++format) {
        // A transcript has lines of many kinds, and more with each version.
        if (is_plain(format) && is_transcript_ && record.contains("type")) return;
        reading = readers_[format](record);
        if (reading) break;
      }
    } catch (const Error& error) {
      if (is_parsed) know(format);
      return leave_out(line.number, error.what(), false);
    }
    if (!reading) return leave_out(line.number, "it has no messages, input or prompt", true);
    know(format);
    if (!reading->entry) return;
    Entry& entry = *reading->entry;
    in_line_ = std::exchange(last_line_, line.number) == line.number ? in_line_ + 1 : 0;
    entry.file = file_;
    entry.line = line.number;
    entry.in_line = in_line_;
    take_(std::move(entry), is_plain(format));
  }

 private:
  struct Complaint {
    size_t line;
    std::string why;
    bool is_json;
  };
  static constexpr size_t kTranscripts = 3;

  bool is_plain(size_t format) const { return format + 1 == readers_.size(); }

  // Until a record shows the file to be a log, complaints wait.
  void leave_out(size_t line, const std::string& why, bool is_json) {
    constexpr size_t kMostWaiting = 1000;
    if (is_known_) return handlers_.leave_out(file_, line, why);
    if (waiting_.size() == kMostWaiting) throw UnknownFormat();
    waiting_.push_back({line, why, is_json});
  }

  void know(size_t format) {
    is_known_ = true;
    is_transcript_ = format < kTranscripts;
    for (const Complaint& each : std::exchange(waiting_, {})) {
      if (!is_transcript_ || !each.is_json) handlers_.leave_out(file_, each.line, each.why);
    }
  }

  // Transcripts come first, and the plain log, which claims the most, last.
  std::array<Reader, 9> readers_{
      claude_code_reader(), codex_reader(), pi_reader(), read_litellm, read_langfuse,
      read_open_telemetry,  read_har,       read_batch,  read_plain};
  size_t file_;
  const LogHandlers& handlers_;
  std::function<void(Entry, bool)> take_;
  std::vector<Complaint> waiting_;
  bool is_known_ = false;
  bool is_transcript_ = false;
  size_t last_line_ = 0;
  size_t in_line_ = 0;
};

// Returns why the file could not be read to its end, or nothing.
std::string read_file(const std::string& path, FileReader& reader,
                      const std::function<void(size_t)>& progress) {
  bool has_text = false;
  std::string failure;
  try {
    std::optional<LogFile> file;
    const auto source = [&](std::string& text) {
      try {
        if (!file) file.emplace(path);
        progress(file->position());
        return file->read(text);
      } catch (const Error& error) {
        failure = error.what();
        return false;
      }
    };
    read_json_records(source, [&](const Line& line) {
      has_text = true;
      if (failure.empty() || line.fault.empty()) reader.read(line);
    });
  } catch (const FileReader::UnknownFormat&) {  // NOLINT(bugprone-empty-catch): it is told below.
  }
  if (failure.empty() && has_text && !reader.is_known())
    return fmt::format("{} is in no known format. Those are {}", path, kKnownFormats);
  return failure;
}

}  // namespace

bool has_log_name(fs::path path) {
  // Claude Code keeps its own calls in calls.jsonl.record.
  for (const char* ending : {".gz", ".zst", ".record"}) {
    if (path.extension() == ending) path = path.stem();
  }
  const std::string type = lowercase(path.extension().string());
  return type == ".jsonl" || type == ".json" || type == ".ndjson" || type == ".har";
}

std::vector<LogPath> find_logs(const std::vector<std::string>& paths) {
  std::vector<LogPath> files;
  std::set<fs::path> seen;
  const auto add = [&](const fs::path& path, bool is_found) {
    std::error_code is_no_file;
    const size_t bytes = fs::file_size(path, is_no_file);
    if (is_no_file || seen.insert(fs::canonical(path)).second)
      files.push_back({path.string(), is_no_file ? 0 : bytes, is_found});
  };
  for (const std::string& given : paths) {
    const std::string path = given == "-" ? "/dev/stdin" : given;
    std::error_code error;
    const fs::file_status status = fs::status(path, error);
    if (error) throw Error("cannot read {}: {}", path, error.message());
    if (!fs::is_directory(status)) {
      add(path, false);
      continue;
    }
    std::set<fs::path> found;
    for (const fs::directory_entry& each :
         fs::recursive_directory_iterator(path, fs::directory_options::skip_permission_denied)) {
      if (each.is_regular_file(error) && has_log_name(each.path())) found.insert(each.path());
    }
    for (const fs::path& each : found) add(each, true);
  }
  return files;
}

std::vector<std::string> transcript_folders() {
  const fs::path home = environment("HOME").value_or("");
  const auto folder = [&](const char* variable, const char* usual) {
    return fs::path(environment(variable).value_or((home / usual).string()));
  };
  std::vector<std::string> folders;
  for (const fs::path& path : {folder("CLAUDE_CONFIG_DIR", ".claude") / "projects",
                               folder("CODEX_HOME", ".codex") / "sessions",
                               folder("PI_CODING_AGENT_DIR", ".pi/agent") / "sessions"}) {
    if (std::error_code error; fs::is_directory(path, error)) folders.push_back(path.string());
  }
  return folders;
}

void read_logs(const std::vector<LogPath>& files, const LogHandlers& handlers) {
  Spool spool;
  size_t count = 0;
  size_t done = 0;
  // What is spooled is gone through twice, and each pass is half of the progress.
  bool is_spooling = files.size() > 1;
  const auto take = [&](Entry entry, bool is_plain) {
    ++count;
    is_spooling |= !is_plain || !entry.key.empty();
    is_spooling ? spool.add(entry) : handlers.take(std::move(entry));
  };
  bool has_log = false;
  for (size_t index = 0; index < files.size(); done += files[index++].bytes) {
    const LogPath& file = files[index];
    FileReader reader(index, handlers, take);
    const std::string failure = read_file(file.path, reader, [&](size_t bytes) {
      handlers.progress((done + bytes) / (is_spooling ? 2 : 1));
    });
    has_log |= reader.is_known();
    if (failure.empty() ||
        (file.is_found && !reader.is_known() && failure.ends_with(kKnownFormats)))
      continue;
    if (files.size() == 1 && count == 0) throw Error("{}", failure);
    handlers.leave_out(index, std::nullopt, failure);
  }
  if (count == 0 && !has_log && (files.size() != 1 || files[0].is_found))
    throw Error("no file there is in a known format. Those are {}", kKnownFormats);
  if (count == 0)
    throw Error("{} no requests", files.size() == 1 ? files[0].path + " has" : "those files have");

  const size_t spooled = std::max<size_t>(spool.size(), 1);
  size_t taken = 0;
  spool.drain([&](Entry entry) {
    handlers.progress((done / 2) + (done / 2 / spooled * std::min(taken++, spooled)));
    handlers.take(std::move(entry));
  });
}

}  // namespace reprise::logs
