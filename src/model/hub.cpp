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
#include "model/progress_bar.h"

namespace reprise {
namespace {

namespace fs = std::filesystem;

constexpr size_t kSha256Digits = 64;
constexpr int kAttemptsWithoutProgress = 3;

// Names that the hub chooses become paths here, so they must stay inside the cache.
bool stays_inside(const fs::path& path) {
  return !path.empty() && path.is_relative() &&
         std::ranges::none_of(path, [](const fs::path& part) { return part == ".."; });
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

HubRepository::HubRepository(std::string name, HubSettings settings)
    : name_(std::move(name)), settings_(std::move(settings)) {
  folder_ = settings_.cache / ("models--" + std::string(name_).replace(name_.find('/'), 1, "--"));
  if (settings_.offline) {
    if (!list_in_cache()) throw Error("{} is not in the cache, and HF_HUB_OFFLINE is set", name_);
    return;
  }
  try {
    list_on_hub();
  } catch (const Error& error) {
    if (!list_in_cache()) throw;
    spdlog::warn("using the cached copy of {}: {}", name_, error.what());
  }
}

void HubRepository::list_on_hub() {
  const HttpReply reply = http_call(call("api/models/" + name_ + "/revision/main"));
  check(reply);
  const Json info = Json::parse(reply.body, nullptr, false);
  const Json& commit = member(info, "sha");
  if (!commit.is_string() || !stays_inside(commit.get<std::string>())) {
    throw Error("{} does not answer like a Hugging Face hub", settings_.endpoint);
  }
  commit_ = commit.get<std::string>();
  for (const Json& sibling : member(info, "siblings")) {
    auto file = member_or<std::string>(sibling, "rfilename", "");
    if (stays_inside(file)) files_.push_back(std::move(file));
  }
}

bool HubRepository::list_in_cache() {
  if (!(std::ifstream(folder_ / "refs" / "main") >> commit_) || !fs::exists(snapshot())) {
    return false;
  }
  for (const auto& entry : fs::recursive_directory_iterator(snapshot())) {
    if (entry.is_regular_file()) files_.push_back(entry.path().lexically_relative(snapshot()));
  }
  return true;
}

fs::path HubRepository::fetch(const std::string& file) const {
  fs::path link = snapshot() / file;
  if (fs::exists(link)) return link;

  const HttpCall source = call(name_ + "/resolve/" + commit_ + "/" + file);
  HttpCall probe = source;
  probe.head = true;
  const HttpReply head = http_call(probe);
  check(head);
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
  HttpCall start = call(name_ + "/resolve/" + commit_ + "/" + file);
  start.headers.push_back(fmt::format("Range: bytes=0-{}", size - 1));
  start.on_body = [&](long /*status*/, std::string_view more) {
    bytes += more;
    // A server that ignores the range would send all the weights.
    if (bytes.size() > size) throw Enough();
  };
  try {
    check(http_call(start));
  } catch (const Enough&) {
    bytes.resize(size);
  }
  return bytes;
}

void HubRepository::keep() const {
  std::string kept;
  std::ifstream(folder_ / "refs" / "main") >> kept;
  if (kept == commit_) return;
  PendingFile reference(folder_ / "refs" / ("main." + random_hex(8)));
  reference.append(commit_);
  reference.commit(folder_ / "refs" / "main");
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
      check(http_call(rest));
      break;
    } catch (const NetworkError& error) {
      if (partial.size() <= before && ++failures == kAttemptsWithoutProgress) {
        throw Error("{}; run again to resume the download", error.what());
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

void HubRepository::check(const HttpReply& reply) const {
  if (reply.ok()) return;
  const bool is_refusal = reply.status == 401 || reply.status == 403 || reply.status == 404;
  throw Error("{} is no local path, and {} answers {} for it; {}", name_, settings_.endpoint,
              reply.status,
              is_refusal ? "check the name, and set HF_TOKEN if the model is gated or private"
                         : "try again later");
}

}  // namespace reprise
