#include "bench/disk.h"

#include <fcntl.h>
#include <unistd.h>

#include <map>
#include <optional>
#include <thread>
#include <vector>

#include "base/files.h"
#include "base/tokens.h"
#include "bench/workload.h"

namespace reprise::bench {
namespace {

namespace fs = std::filesystem;

struct DiskServer : OwnServer {
  DiskServer(const DiskOptions& options, const fs::path& folder, const char* disk)
      : OwnServer(options.launch.command(folder, {"--cache-disk", disk})) {
    time({0, 0}, std::nullopt);
  }

  double time(const Tokens& prompt, std::optional<size_t> cached) const {
    const Measurement run =
        client.measure("/v1/completions", {{"prompt", prompt}, {"max_tokens", 1}});
    if (cached && run.cached_tokens != cached)
      throw Error("{} tokens were cached, and not {}", run.cached_tokens.value_or(0), *cached);
    return run.ttft_ms;
  }
};

// Has the system drop its copies in memory, where it has a call for that.
void push_to_device(const fs::path& folder) {
  sync();
#ifdef POSIX_FADV_DONTNEED
  for (const fs::path& path : fs::recursive_directory_iterator(folder)) {
    if (const FileHandle file(std::fopen(path.c_str(), "rb")); file)
      posix_fadvise(fileno(file.get()), 0, 0, POSIX_FADV_DONTNEED);
  }
#endif
}

}  // namespace

Json run_disk(const DiskOptions& options) {
  constexpr const char* kBudget = "1TiB";
  constexpr std::chrono::seconds kWriteTime{2};
  std::map<std::string, std::vector<double>> times;
  std::vector<double> speedups;
  std::vector<double> slowdowns;
  for (size_t round = 0; round < options.rounds; ++round) {
    fmt::println(stderr, "Round {} of {}", round + 1, options.rounds);
    const TemporaryFolder folder(options.launch.cache_folder);
    Tokens prompt;
    // They take turns to go first, so that a machine whose speed drifts treats both alike.
    for (const bool has_disk : {round % 2 == 0, round % 2 != 0}) {
      const DiskServer server(options, folder.path(), has_disk ? kBudget : "0");
      prompt = server.client.tokenize({{"content", skill_text("one", options.depth / 12)}});
      prompt.resize(options.depth);
      times[has_disk ? "cold" : "cold_without_disk"].push_back(server.time(prompt, 0));
      std::this_thread::sleep_for(kWriteTime);
    }
    push_to_device(folder.path());
    const DiskServer restarted(options, folder.path(), kBudget);
    times["restored"].push_back(restarted.time(prompt, prompt.size() - 1));
    speedups.push_back(times["cold"].back() / times["restored"].back());
    slowdowns.push_back(times["cold"].back() / times["cold_without_disk"].back());
  }
  Json report = {{"model", options.launch.model},
                 {"depth", options.depth},
                 {"threads", options.launch.threads}};
  for (const auto& [name, values] : times) report["ttft_ms"][name] = median(values);
  report["slowdown"] = median(slowdowns);
  report["speedup"] = median(speedups);
  return report;
}

std::string disk_table(const Json& report) {
  const auto time = [&](const char* key) { return report.at("ttft_ms").at(key).get<double>(); };
  return fmt::format(
      "Time to the first token of a prompt of {} tokens:\n"
      "  cold, with no disk tier    {:8.0f} ms\n"
      "  cold, writing to the disk  {:8.0f} ms  {:.3f} times that\n"
      "  from disk, after a kill    {:8.0f} ms  {:.0f} times sooner than cold",
      report.at("depth").get<size_t>(), time("cold_without_disk"), time("cold"),
      report.at("slowdown").get<double>(), time("restored"), report.at("speedup").get<double>());
}

}  // namespace reprise::bench
