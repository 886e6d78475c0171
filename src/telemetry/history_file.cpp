#include "telemetry/history_file.h"

#include <spdlog/spdlog.h>

#include "base/digest.h"
#include "base/files.h"

namespace reprise {
namespace {

namespace fs = std::filesystem;

constexpr const char* kHistoryFolder = "history";

}  // namespace

HistoryFile::HistoryFile(const fs::path& cache_folder, const std::string& model,
                         const std::string& kv_fingerprint)
    : path_(cache_folder / kHistoryFolder / sha256_hex(model).substr(0, 16)),
      header_(fmt::format("reprise history 1 {} ", sha256_hex(kv_fingerprint))) {}

void HistoryFile::remove_all(const fs::path& cache_folder) {
  const fs::path folder = cache_folder / kHistoryFolder;
  if (!fs::exists(folder)) return;
  const FolderLock lock(folder);
  for (const fs::directory_entry& file : fs::directory_iterator(folder)) fs::remove(file);
}

void HistoryFile::restore(insight::Diagnoser& diagnoser) const try {
  if (!fs::exists(path_)) return;
  const MappedFile file(path_);
  const size_t end = file.text().find('\n');
  const std::string_view body = file.text().substr(end + 1);
  if (file.text().substr(0, end) == header_ + quick_hash_128_hex(bytes_of(body)))
    diagnoser.restore(Json::from_cbor(body));
} catch (const std::exception& error) {
  spdlog::warn("history: earlier requests are not compared with: {}", error.what());
}

void HistoryFile::write(const Json& saved) try {
  constexpr size_t kBytesAMillisecond = 100;
  constexpr std::chrono::days kLifetime(30);
  std::string body;
  Json::to_cbor(saved, body);
  due_ = Clock::now() + std::chrono::milliseconds(body.size() / kBytesAMillisecond);
  const FolderLock lock(path_.parent_path());
  for (const fs::directory_entry& file : fs::directory_iterator(path_.parent_path())) {
    if (file.last_write_time() + kLifetime < fs::file_time_type::clock::now()) fs::remove(file);
  }
  const fs::path next = path_.parent_path() / "next";
  const RawFile file(next, RawFile::Mode::kWrite);
  file.write(bytes_of(header_ + quick_hash_128_hex(bytes_of(body)) + '\n'));
  file.write(bytes_of(body));
  fs::rename(next, path_);
} catch (const std::exception& error) {
  spdlog::debug("history: {}", error.what());
  std::error_code ignored;
  fs::remove(path_.parent_path() / "next", ignored);
}

}  // namespace reprise
