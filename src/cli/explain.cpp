#include <fmt/format.h>
#include <unistd.h>

#include <cmath>
#include <cstdio>
#include <filesystem>
#include <iostream>
#include <set>
#include <utility>

#include "base/error.h"
#include "base/size.h"
#include "base/text.h"
#include "cli/commands.h"
#include "cli/flags.h"
#include "cli/log_explainer.h"
#include "dashboard/page.h"
#include "insight/report.h"
#include "logs/log_reader.h"
#include "model/progress_bar.h"

namespace reprise {
namespace {

struct ExplainOptions {
  std::vector<std::string> logs;
  std::string prices;
  std::string model;
  std::string provider;
  std::string html;
  double least_hit_ratio = 0;
  bool json = false;
  bool no_excerpts = false;
};

size_t total_bytes(const std::vector<logs::LogPath>& files) {
  size_t bytes = 0;
  for (const logs::LogPath& file : files) bytes += file.bytes;
  return bytes;
}

// Lists the agents' transcripts, and returns their folders if the user wants them explained.
std::vector<std::string> offer_transcripts() {
  std::vector<std::string> folders;
  std::string list;
  for (const std::string& folder : logs::transcript_folders()) {
    const std::vector<logs::LogPath> files = logs::find_logs({folder});
    if (files.empty()) continue;
    folders.push_back(folder);
    list += fmt::format("  {}  ({} file{}, {})\n", folder, files.size(),
                        files.size() == 1 ? "" : "s", format_size(total_bytes(files)));
  }
  if (folders.empty())
    throw Error(
        "name a log or a folder of logs; there are no transcripts in the usual folders of Claude "
        "Code, Codex CLI and pi");
  if (isatty(STDIN_FILENO) == 0) {
    fmt::print(
        "Agents' transcripts are in:\n{}Name any of those folders to explain it: reprise explain "
        "FOLDER...\n",
        list);
    return {};
  }
  fmt::print(stderr,
             "Agents' transcripts are in:\n{}Explain them? Nothing leaves this machine. [Y/n] ",
             list);
  std::string answer;
  if (!std::getline(std::cin, answer) ||
      !(trim(answer).empty() || lowercase(trim(answer)).starts_with('y')))
    return {};
  return folders;
}

// One run over some logs. It prints and writes each record as it comes.
class Explanation {
 public:
  Explanation(const ExplainOptions& options, std::vector<logs::LogPath> files)
      : options_(options),
        files_(std::move(files)),
        explainer_(insight::Prices(options.prices), options.model, options.provider) {
    if (options.html.empty()) return;
    if (logs::has_log_name(options.html))
      throw Error("--html takes the page to write, and {} is named like a log", options.html);
    for (const logs::LogPath& file : files_) {
      if (std::error_code is_new; std::filesystem::equivalent(file.path, options.html, is_new))
        throw Error("--html would overwrite the log {}", file.path);
    }
    page_.emplace(options.html);
  }

  void read() {
    constexpr size_t kQuickBytes = size_t{64} << 20U;
    const size_t size = total_bytes(files_);
    std::optional<ProgressBar> progress;
    if (size > kQuickBytes) progress.emplace("Reading", size);
    logs::read_logs(files_, {[&](logs::Entry entry) { take(std::move(entry)); },
                             [&](auto&&... fault) { leave_out(fault...); },
                             [&](size_t bytes) {
                               if (progress && bytes < size) progress->show(bytes);
                             }});
    if (progress) progress->show(size);
    if (report_.requests() == 0) throw Error("there is no request that can be read");
  }

  void conclude() {
    std::vector<std::string> notes = explainer_.notes();
    const std::optional<Repricing>& repricing = explainer_.repricing();
    if (options_.json) {
      Json rest = report_.json();
      if (repricing) rest["provider"] = repricing->json();
      rest["notes"] = notes;
      rest["bad_lines"] = std::move(bad_lines_);
      fmt::println("\n],{}", dump_json(rest, 2).substr(1));
    } else {
      fmt::println("{}", report_.text(notes));
      if (repricing && repricing->has_bill()) fmt::println("\n{}", repricing->text());
      if (bad_ > 0) fmt::println("\n{} line{} could not be read.", bad_, bad_ == 1 ? "" : "s");
    }
    if (page_) {
      for (std::string& note : report_.notes()) notes.push_back(std::move(note));
      const bool is_named = files_.size() == 1 && !options_.no_excerpts;
      page_->finish(is_named ? file_name(0)
                             : fmt::format("{} log{}", used_.size(), used_.size() == 1 ? "" : "s"),
                    std::move(notes));
      fmt::println(stderr, "Wrote {}{}", options_.html,
                   options_.no_excerpts
                       ? ""
                       : ". It has excerpts of prompts, which --no-excerpts leaves out");
    }
    if (report_.hit_ratio() < options_.least_hit_ratio || std::isnan(options_.least_hit_ratio))
      throw Error("the hit ratio of {:.3f} is below --min-hit-ratio {}", report_.hit_ratio(),
                  options_.least_hit_ratio);
  }

 private:
  std::string file_name(size_t file) const {
    return std::filesystem::path(files_[file].path).filename().string();
  }

  // A record's id is its line, after its file's number if there are several.
  void take(logs::Entry entry) {
    const size_t file = entry.file;
    const size_t line = entry.line;
    const bool is_alone = files_.size() == 1;
    const std::string within = entry.in_line == 0 ? "" : fmt::format(".{}", entry.in_line + 1);
    const std::string place = fmt::format("line {}{}", line, within);
    insight::Record record;
    try {
      record = explainer_.explain(
          fmt::format("{}{}{}", is_alone ? "" : fmt::format("{}-", file + 1), line, within),
          std::move(entry));
    } catch (const Error& error) {
      return leave_out(file, line, error.what());
    }
    used_.insert(file);
    if (options_.no_excerpts) remove_excerpts(record);
    if (options_.json) {
      Json json = record_json(record);
      json["file"] = files_[file].path;
      json["line"] = line;
      fmt::print("{}\n  {}", report_.requests() == 0 ? "{\"requests\": [" : ",", dump_json(json));
    }
    report_.add(record, is_alone ? place : files_[file].path + ' ' + place);
    if (!page_) return;
    const std::string name =
        options_.no_excerpts ? fmt::format("log {}", file + 1) : file_name(file);
    page_->add(record, is_alone ? place : name + ' ' + place);
  }

  void leave_out(size_t file, std::optional<size_t> line, const std::string& why) {
    constexpr size_t kMostListed = 1000;
    const std::string& path = files_[file].path;
    if (++bad_ > kMostListed) return;
    fmt::println(stderr, "{}",
                 line ? fmt::format("{} line {} is left out: {}", path, *line, why)
                      : why + "; the rest of it is left out");
    bad_lines_.push_back({{"file", path}, {"line", line ? Json(*line) : Json()}, {"error", why}});
  }

  const ExplainOptions& options_;
  std::vector<logs::LogPath> files_;
  std::set<size_t> used_;  // The files that have given a request.
  LogExplainer explainer_;
  insight::Report report_;
  std::optional<dashboard::LogPage> page_;
  Json bad_lines_ = Json::array();
  size_t bad_ = 0;
};

void explain(const ExplainOptions& options) {
  const std::vector<std::string> paths = options.logs.empty() ? offer_transcripts() : options.logs;
  if (paths.empty() && options.least_hit_ratio > 0) throw Error("--min-hit-ratio needs a log");
  if (paths.empty()) return;
  Explanation explanation(options, logs::find_logs(paths));
  explanation.read();
  explanation.conclude();
}

}  // namespace

void add_explain(CLI::App& app) {
  auto options = std::make_shared<ExplainOptions>();
  CLI::App& command = *app.add_subcommand(
      "explain", "Explain the cache misses in agents' transcripts and in logs of requests");
  command.add_option("LOG", options->logs,
                     "Files, folders, or - for standard input: transcripts of Claude Code, Codex "
                     "CLI or pi, LiteLLM's logs, Langfuse's exports, OpenTelemetry spans, HAR, "
                     "batch files, or request bodies. With none, agents' transcripts are offered");
  command
      .add_option("--min-hit-ratio", options->least_hit_ratio,
                  "Fail below this share of cached prompt tokens")
      ->check(CLI::Range(0.0, 1.0));
  command.add_option("--model", options->model, "Price every request as this model's");
  add_provider(command, options->provider,
               "Price the log by this provider's rules, as sent and as optimised");
  add_prices(command, options->prices);
  command.add_flag("--json", options->json, "Report as JSON");
  command.add_option("--html", options->html, "Also write the dashboard for the logs, as one file")
      ->type_name("FILE");
  command.add_flag("--no-excerpts", options->no_excerpts, "Leave all text of the prompts out");
  command.callback([options] { explain(*options); });
}

}  // namespace reprise
