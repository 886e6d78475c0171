// `cache ls`, `stats` and `clear`. They are safe beside running servers.
#include <fmt/chrono.h>

#include <algorithm>
#include <array>
#include <ctime>
#include <utility>

#include "base/clock.h"
#include "base/size.h"
#include "cache/disk/index.h"
#include "cli/commands.h"
#include "cli/flags.h"
#include "engine/weight_files/folder.h"
#include "semantic_cache/store.h"
#include "store/store.h"
#include "telemetry/history_file.h"
#include "telemetry/telemetry.h"

namespace reprise {
namespace {

namespace fs = std::filesystem;

std::vector<disk::Listing> listings(const fs::path& cache_folder) {
  try {
    std::optional<disk::Index> index = disk::Index::read(disk::Folder(cache_folder));
    return index ? index->list() : std::vector<disk::Listing>();
  } catch (const DatabaseDamaged& damage) {
    throw Error("{}; `reprise cache clear` or the next server will drop the pages", damage.what());
  }
}

size_t bytes_under(const fs::path& folder) {
  size_t bytes = 0;
  std::error_code gone;  // A running server may remove a file at any time.
  for (fs::recursive_directory_iterator file(folder, gone), end; file != end;
       file.increment(gone)) {
    const uintmax_t size = file->file_size(gone);
    if (!gone) bytes += size;
  }
  return bytes;
}

size_t stored_answers(const fs::path& cache_folder, bool clears) {
  const fs::path path = semantic::Store::path_in(cache_folder);
  if (!fs::exists(path)) return 0;
  try {
    semantic::Store store(path, {}, unix_seconds);
    const size_t count = store.count();
    if (clears) store.clear();
    return count;
  } catch (const DatabaseDamaged&) {
    if (clears) remove_database(path);
    return 0;
  }
}

std::string local_time(std::time_t time) {
  std::tm parts{};
  localtime_r(&time, &parts);
  return fmt::format("{:%Y-%m-%d %H:%M}", parts);
}

std::string pages_table(const Json& report) {
  if (report.at("namespaces").empty())
    return fmt::format("{} has no pages.", report.at("folder").get<std::string>());
  constexpr const char* kRow = "{:<18}{:>10}{:>13}{:>12}  {:<14}{}";
  std::string table =
      fmt::format(kRow, "last used", "tokens", "checkpoints", "size", "namespace", "model");
  for (const Json& row : report.at("namespaces")) {
    table += '\n' + fmt::format(kRow, local_time(row.at("last_used")), dump_json(row.at("tokens")),
                                dump_json(row.at("checkpoints")), format_size(row.at("bytes")),
                                row.at("namespace").get<std::string>(),
                                row.at("model").get<std::string>() + " on " +
                                    row.at("engine").get<std::string>());
  }
  return table;
}

std::string weights_table(const Json& report) {
  constexpr const char* kRow = "{:<18}{:>10}  {}";
  std::string table = fmt::format(kRow, "last used", "size", "repacked weights of");
  for (const Json& row : report.at("weights")) {
    const bool is_in_use = row.at("in_use");
    const std::string unfinished = is_in_use ? "(being written)" : "(unfinished)";
    table += '\n' + fmt::format(kRow, is_in_use ? "in use" : local_time(row.at("last_used")),
                                format_size(row.at("bytes")),
                                row.at("model").is_null() ? unfinished
                                                          : row.at("model").get<std::string>());
  }
  return table;
}

Json list_cache(const fs::path& cache_folder) {
  Json rows = Json::array();
  for (const disk::Listing& listing : listings(cache_folder)) {
    rows.push_back({{"model", listing.model},
                    {"engine", listing.engine},
                    {"namespace", listing.cache_namespace.substr(0, 12)},
                    {"tokens", listing.tokens},
                    {"pages", listing.pages},
                    {"checkpoints", listing.checkpoints},
                    {"bytes", listing.bytes},
                    {"last_used", listing.last_used}});
  }
  Json weights = Json::array();
  for (const weight_files::Listing& listing : weight_files::list(cache_folder)) {
    weights.push_back({{"model", listing.model ? Json(*listing.model) : Json()},
                       {"file", listing.path.string()},
                       {"bytes", listing.bytes},
                       {"last_used", listing.last_used},
                       {"in_use", listing.is_in_use}});
  }
  return {{"folder", cache_folder.string()},
          {"namespaces", std::move(rows)},
          {"weights", std::move(weights)}};
}

std::string cache_list_table(const Json& report) {
  return pages_table(report) + (report.at("weights").empty() ? "" : "\n\n" + weights_table(report));
}

Json cache_stats(const fs::path& cache_folder) {
  disk::Listing all;
  const std::vector<disk::Listing> each = listings(cache_folder);
  for (const disk::Listing& listing : each) {
    all.tokens += listing.tokens;
    all.pages += listing.pages;
    all.checkpoints += listing.checkpoints;
    all.bytes += listing.bytes;
  }
  store::Store store(cache_folder);
  return {{"folder", cache_folder.string()},
          {"namespaces", each.size()},
          {"tokens", all.tokens},
          {"pages", all.pages},
          {"checkpoints", all.checkpoints},
          {"bytes", all.bytes},
          {"handles", store.count(store::Kind::kHandle)},
          {"responses", store.count(store::Kind::kResponse)},
          {"turns", store.count(store::Kind::kTurn)},
          {"answers", stored_answers(cache_folder, false)},
          {"model_bytes", bytes_under(cache_folder / "models")},
          {"weight_bytes", weight_files::total_bytes(cache_folder)}};
}

std::string cache_stats_table(const Json& report) {
  const auto count = [&](const char* key) { return report.at(key).get<size_t>(); };
  return fmt::format(
      "Folder           {}\n"
      "Namespaces       {}\n"
      "Tokens           {}\n"
      "Pages            {}\n"
      "Checkpoints      {}\n"
      "Their size       {}\n"
      "Handles          {}\n"
      "Stored responses {}\n"
      "Stored turns     {}\n"
      "Stored answers   {}\n"
      "Imported models  {}\n"
      "Repacked weights {}",
      report.at("folder").get<std::string>(), count("namespaces"), count("tokens"), count("pages"),
      count("checkpoints"), format_size(count("bytes")), count("handles"), count("responses"),
      count("turns"), count("answers"), format_size(count("model_bytes")),
      format_size(count("weight_bytes")));
}

struct AlsoClear {
  bool handles = false;
  bool responses = false;
  bool turns = false;
  bool ledger = false;
  bool weights = false;
};

Json clear_cache(const fs::path& cache_folder, const AlsoClear& also) {
  const disk::Folder folder(cache_folder);
  size_t bytes = 0;
  if (fs::exists(folder.path())) {
    const FolderLock lock = folder.lock();
    try {
      for (const disk::Listing& listing : listings(cache_folder)) bytes += listing.bytes;
    } catch (const Error&) {
      bytes = bytes_under(folder.path());
    }
    folder.wipe();
  }
  HistoryFile::remove_all(cache_folder);
  Json report = {{"folder", cache_folder.string()}, {"freed_bytes", bytes}};
  store::Store store(cache_folder);
  const std::array kinds{std::pair(store::Kind::kHandle, also.handles),
                         std::pair(store::Kind::kResponse, also.responses),
                         std::pair(store::Kind::kTurn, also.turns)};
  // Turns go with the responses that hold them, so all are counted first.
  std::array<size_t, kinds.size()> before{};
  for (size_t at = 0; at < kinds.size(); ++at) before[at] = store.count(kinds[at].first);
  for (size_t at = 0; at < kinds.size(); ++at) {
    const auto [kind, clears] = kinds[at];
    if (clears) store.clear(kind);
    const size_t kept = store.count(kind);
    const std::string_view name = store::Shelf{kind}.policy().name;
    report[fmt::format("{}s_removed", name)] = before[at] - std::min(before[at], kept);
    report[fmt::format("{}s_kept", name)] = kept;
  }
  if (also.ledger && fs::exists(ledger_path(cache_folder)))
    insight::Ledger(ledger_path(cache_folder), SIZE_MAX).clear();
  report["answers_removed"] = stored_answers(cache_folder, true);
  report["weight_bytes_removed"] = also.weights ? weight_files::clear(cache_folder) : 0;
  report["weight_bytes_kept"] = weight_files::total_bytes(cache_folder);
  return report;
}

std::string cache_cleared_text(const Json& report) {
  std::string text =
      fmt::format("Removed {} of pages from {}.", format_size(report.at("freed_bytes")),
                  report.at("folder").get<std::string>());
  for (const std::string kind : {"handles", "responses", "turns", "answers"}) {
    if (const size_t removed = report.at(kind + "_removed"); removed > 0)
      text += fmt::format(" Stored {} removed: {}.", kind, removed);
    if (const size_t kept = member_or<size_t>(report, kind + "_kept", 0); kept > 0)
      text += fmt::format(" Stored {0} kept: {1}; --{0} removes them too.", kind, kept);
  }
  if (const size_t removed = report.at("weight_bytes_removed"); removed > 0)
    text += fmt::format(" Repacked weights removed: {}.", format_size(removed));
  if (const size_t kept = report.at("weight_bytes_kept"); kept > 0) {
    text += fmt::format(
        " Repacked weights kept: {}. --weights removes them too, but only once no server maps "
        "them.",
        format_size(kept));
  }
  return text;
}

}  // namespace

void add_cache(CLI::App& app) {
  auto options = std::make_shared<ModelOptions>();
  CLI::App& cache =
      *app.add_subcommand("cache", "Look after the cache folder")->require_subcommand(1);
  const auto folder = [options] {
    if (!options->cache_dir.empty() && !std::filesystem::is_directory(options->cache_dir))
      throw Error("--cache-dir {} is no folder", options->cache_dir);
    return options->cache_folder();
  };
  const auto add = [&](const char* name, const char* help) -> CLI::App& {
    CLI::App& command = *cache.add_subcommand(name, help);
    add_cache_dir(command, *options);
    return command;
  };
  set_report(
      add("ls", "List what each model and namespace has on disk"),
      [folder] { return list_cache(folder()); }, cache_list_table);
  set_report(
      add("stats", "Sum up the folder"), [folder] { return cache_stats(folder()); },
      cache_stats_table);
  CLI::App& clear = add("clear", "Remove all pages, checkpoints and stored answers");
  auto also = std::make_shared<AlsoClear>();
  clear.add_flag("--handles", also->handles, "Remove all tenants' handles too");
  clear.add_flag("--responses", also->responses, "Remove all stored responses too");
  clear.add_flag("--turns", also->turns, "Remove all stored turns and summaries too");
  clear.add_flag("--ledger", also->ledger, "Remove all records of requests too");
  clear.add_flag("--weights", also->weights, "Remove repacked weights that no server uses too");
  set_report(clear, [folder, also] { return clear_cache(folder(), *also); }, cache_cleared_text);
}

}  // namespace reprise
