#include "model/hub.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <thread>
#include <utility>

#include "base/digest.h"
#include "base/files.h"
#include "base/json.h"
#include "base/text.h"
#include "base/url.h"
#include "model/progress_bar.h"

namespace reprise {
namespace {

namespace fs = std::filesystem;

constexpr size_t kSha256Digits = 64;
constexpr int kAttemptsWithoutProgress = 3;
constexpr int kNoteVersion = 1;

// Names that the hub chooses become paths here, so they must stay inside the cache.
bool stays_inside(const fs::path& path) {
  return !path.empty() && path.is_relative() &&
         std::ranges::none_of(path, [](const fs::path& part) { return part == ".."; });
}

bool is_inner_path(const Json& value) {
  return stays_inside(string_in(value));
}

void write_if_changed(const fs::path& path, const std::string& line) {
  std::string kept;
  std::getline(std::ifstream(path), kept);
  if (kept == line) return;
  PendingFile file(path.string() + "." + random_hex(8));
  file.append(line);
  file.commit(path);
}

// A large file is described by the hub's redirect, and not by the store that it leads to.
std::string linked_header(const HttpReply& reply, const std::string& linked,
                          const std::string& plain) {
  for (const std::string& name : {linked, plain}) {
    if (const auto at = reply.headers.find(name); at != reply.headers.end()) return at->second;
  }
  return "";
}

}  // namespace

HubRepository::HubRepository(std::string name, std::string revision, HubSettings settings)
    : name_(std::move(name)), revision_(std::move(revision)), settings_(std::move(settings)) {
  if (!stays_inside(revision_)) throw Error("'{}' is no branch, tag or commit", revision_);
  folder_ = settings_.cache / ("models--" + std::string(name_).replace(name_.find('/'), 1, "--"));
}

HubRepository HubRepository::on_hub(std::string name, std::string revision, HubSettings settings,
                                    size_t retries) {
  HubRepository hub(std::move(name), std::move(revision), std::move(settings));
  HttpCall listing = hub.call("api/models/" + hub.name_ + "/revision/");
  listing.url += percent_encode(hub.revision_);
  const HttpReply reply = hub.send(listing, retries);
  const Json info = Json::parse(reply.body, nullptr, false);
  const Json& commit = member(info, "sha");
  if (!is_inner_path(commit))
    throw Error("{} does not answer like a Hugging Face hub", hub.settings_.endpoint);
  hub.commit_ = commit.get<std::string>();
  for (const Json& sibling : member(info, "siblings")) {
    if (const Json& file = member(sibling, "rfilename"); is_inner_path(file))
      hub.files_.push_back(file.get<std::string>());
  }
  return hub;
}

std::optional<HubRepository> HubRepository::in_cache(std::string name, std::string revision,
                                                     HubSettings settings,
                                                     const std::string& quant) {
  settings.offline = true;
  HubRepository cached(std::move(name), std::move(revision), std::move(settings));
  if (cached.read_note(quant) || cached.list_snapshot()) return cached;
  return std::nullopt;
}

fs::path HubRepository::note_of(const std::string& quant) const {
  return folder_ / ".reprise" /
         fmt::format("{}-{}.json", percent_encode(revision_), percent_encode(lowercase(quant)));
}

bool HubRepository::read_note(const std::string& quant) {
  const Json note = Json::parse(std::ifstream(note_of(quant)), nullptr, false);
  const Json& commit = member(note, "commit");
  const Json& files = member(note, "files");
  if (member(note, "version") != kNoteVersion || !is_inner_path(commit) || !files.is_array())
    return false;
  commit_ = commit.get<std::string>();
  const auto is_there = [&](const Json& file) {
    return is_inner_path(file) && fs::exists(snapshot() / file.get<std::string>());
  };
  if (!std::ranges::all_of(files, is_there)) return false;
  files_ = files.get<std::vector<std::string>>();
  return true;
}

bool HubRepository::list_snapshot() {
  if (!(std::ifstream(folder_ / "refs" / revision_) >> commit_)) commit_ = revision_;
  if (!fs::exists(snapshot())) return false;
  for (const auto& entry : fs::recursive_directory_iterator(snapshot())) {
    if (entry.is_regular_file()) files_.push_back(entry.path().lexically_relative(snapshot()));
  }
  listing_ = Listing::kPartial;
  return true;
}

fs::path HubRepository::fetch(const std::string& file) const {
  fs::path link = snapshot() / file;
  if (fs::exists(link)) return link;

  const HttpCall source = call_for_file(file);
  HttpCall probe = source;
  probe.head = true;
  const HttpReply head = send(probe, kHubRetries);
  std::string etag = linked_header(head, "x-linked-etag", "etag");
  if (etag.starts_with("W/")) etag.erase(0, 2);
  std::erase(etag, '"');
  if (!stays_inside(etag)) throw Error("the hub gave no usable ETag for {}", source.url);
  const std::string size = linked_header(head, "x-linked-size", "content-length");

  const fs::path blob = folder_ / "blobs" / etag;
  const FileLock lock(settings_.cache / ".locks" / folder_.filename() / (etag + ".lock"));
  if (!fs::exists(blob)) download(source, file, std::strtoull(size.c_str(), nullptr, 10), blob);
  if (!fs::exists(link)) {
    fs::create_directories(link.parent_path());
    fs::remove(link);
    fs::create_symlink(blob.lexically_relative(link.parent_path()), link);
  }
  return link;
}

std::string HubRepository::read_start(const std::string& file, size_t size) const {
  struct Enough : std::exception {};
  std::string bytes;
  HttpCall start = call_for_file(file);
  start.headers.push_back(fmt::format("Range: bytes=0-{}", size - 1));
  start.on_body = [&](long /*status*/, std::string_view more) {
    bytes += more;
    // A server that ignores the range would send all the weights.
    if (bytes.size() > size) throw Enough();
  };
  try {
    send(start, kHubRetries);
  } catch (const Enough&) {
    bytes.resize(size);
  }
  return bytes;
}

void HubRepository::keep(const std::string& quant, const std::vector<std::string>& files) const {
  for (const std::string& file : files) fetch(file);
  if (settings_.offline) return;
  try {
    if (revision_ != commit_) write_if_changed(folder_ / "refs" / revision_, commit_);
    write_if_changed(note_of(quant),
                     dump_json({{"version", kNoteVersion}, {"commit", commit_}, {"files", files}}));
  } catch (const std::exception& error) {
    // A cache that is mounted read-only still serves its files.
    spdlog::debug("{}", error.what());
  }
}

void HubRepository::download(const HttpCall& source, const std::string& file, size_t size,
                             const fs::path& blob) const {
  PendingFile partial(blob.string() + ".incomplete");
  ProgressBar progress("Downloading " + file, size);
  if (partial.size() > size) partial.clear();

  for (int failures = 0; size == 0 || partial.size() < size;) {
    const size_t before = partial.size();
    HttpCall rest = source;
    if (before > 0) rest.headers.push_back(fmt::format("Range: bytes={}-", before));
    rest.on_body = [&, first = true](long status, std::string_view bytes) mutable {
      // A server that ignores the range sends the whole file.
      if (std::exchange(first, false) && status != 206) partial.clear();
      partial.append(bytes);
      progress.show(partial.size());
    };
    try {
      send(rest, kHubRetries);
      break;
    } catch (const NetworkError& error) {
      if (partial.size() <= before && ++failures == kAttemptsWithoutProgress) {
        throw HubUnavailable("{}; run again to resume the download", error.what());
      }
      std::this_thread::sleep_for(std::chrono::milliseconds(250 * failures));
    }
  }

  // A large file's ETag is its SHA-256.
  partial.flush();
  const std::string etag = blob.filename();
  if ((size != 0 && partial.size() != size) ||
      (etag.size() == kSha256Digits && sha256_hex(MappedFile(partial.path()).text()) != etag)) {
    fs::remove(partial.path());
    throw Error("{} of {} arrived damaged; run again to download it anew", file, name_);
  }
  partial.commit(blob);
}

HttpCall HubRepository::call(const std::string& path) const {
  return {.url = settings_.endpoint + "/" + escape_url_path(path),
          .token = settings_.token,
          .stall_seconds = settings_.stall_seconds};
}

HttpCall HubRepository::call_for_file(const std::string& file) const {
  if (settings_.offline) throw Error("{} lacks the file {}", name_, file);
  return call(name_ + "/resolve/" + commit_ + "/" + file);
}

HttpReply HubRepository::send(const HttpCall& call, size_t retries) const {
  HttpReply reply = call_with_retries(call, retries);
  if (reply.ok()) return reply;
  throw Error(
      "{} is no local path, and {} answers {} for it; check the name, and {} if the model is gated "
      "or private",
      revision_ == "main" ? name_ : name_ + "@" + revision_, settings_.endpoint, reply.status,
      settings_.withholds_token ? "unset HF_HUB_DISABLE_IMPLICIT_TOKEN" : "set HF_TOKEN");
}

}  // namespace reprise
