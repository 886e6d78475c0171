#include <fmt/format.h>

#include <cmath>
#include <cstdio>
#include <cstring>
#include <ctime>
#include <filesystem>
#include <system_error>
#include <utility>

#include "base/error.h"
#include "base/text.h"
#include "bench/request_log.h"
#include "cli/commands.h"
#include "cli/flags.h"
#include "cli/repricing.h"
#include "insight/report.h"
#include "model/progress_bar.h"

namespace reprise {
namespace {

struct ExplainOptions {
  std::string log;
  std::string prices;
  // Stands for each request's own.
  std::string model;
  // If set, usage is what its rules give.
  std::string provider;
  double least_hit_ratio = 0;
  bool json = false;
};

// From Unix seconds or milliseconds, or from ISO 8601, which is taken as UTC unless it says
// otherwise.
std::optional<int64_t> logged_time(const Json& time) {
  if (const double number = is_number(time) ? time.get<double>() : 0; number > 0 && number < 1e13)
    return static_cast<int64_t>(number * (number > 1e11 ? 1 : 1000));
  std::tm parts{};
  const char* rest = strptime(string_in(time).c_str(), "%Y-%m-%dT%H:%M:%S", &parts);
  if (rest == nullptr) return std::nullopt;
  std::tm zone{};
  strptime(rest + std::strspn(rest, ".0123456789"), "%z", &zone);
  return 1000 * (timegm(&parts) - zone.tm_gmtoff);
}

CompletedRequest completed_request(bench::LoggedRequest request, const std::string& model) {
  const std::optional<Api> api = api_of(request.path);
  if (!api) throw Error("{} is not the path of a request for a reply", excerpt(request.path));
  CompletedRequest completed{std::to_string(request.line), *api,
                             model.empty() ? model_of(request.path, request.body) : model};
  completed.body = std::move(request.body);
  completed.reported = read_reported_usage(request.response);
  completed.provider = likely_provider(*api, completed.model);
  completed.started_ms = logged_time(request.time);
  completed.answered_ms = completed.started_ms.value_or(0);
  return completed;
}

// Prints the report as it reads the log.
void explain(const ExplainOptions& options) {
  constexpr size_t kMostListed = 1000;
  constexpr size_t kQuickBytes = size_t{8} << 20U;
  MissExplainer explainer(insight::Prices(options.prices), size_t{192} << 20U);
  std::optional<Repricing> repricing;
  if (!options.provider.empty()) repricing.emplace(options.provider, explainer.prices());
  insight::Report report;
  Json bad_lines = Json::array();
  size_t bad = 0;
  std::error_code no_size;
  const size_t size = std::filesystem::file_size(options.log, no_size);
  std::optional<ProgressBar> progress;
  if (!no_size && size > kQuickBytes) progress.emplace("Reading " + options.log, size);

  const auto take = [&](const bench::Line& line) {
    if (progress && line.file_bytes < size) progress->show(line.file_bytes);
    try {
      CompletedRequest completed =
          completed_request(bench::read_logged_request(line), options.model);
      if (repricing) repricing->take(completed);
      insight::Record record = explainer.explain(std::move(completed));
      record.estimated |= repricing.has_value();
      if (options.json) {
        Json json = record_json(record);
        json["line"] = line.number;
        fmt::print("{}\n  {}", report.requests() == 0 ? "{\"requests\": [" : ",", dump_json(json));
      }
      report.add(record);
    } catch (const Error& error) {
      fmt::println(stderr, "{} line {} is left out: {}", options.log, line.number, error.what());
      if (++bad <= kMostListed)
        bad_lines.push_back({{"line", line.number}, {"error", error.what()}});
    }
  };
  try {
    bench::read_lines(options.log, take);
  } catch (const Error& error) {
    if (report.requests() == 0) throw;
    fmt::println(stderr, "{}; the rest is left out", error.what());
    bad_lines.push_back({{"line", nullptr}, {"error", error.what()}});
  }
  if (progress) progress->show(size);
  progress.reset();
  if (report.requests() == 0) throw Error("{} has no requests", options.log);

  if (options.json) {
    Json rest = report.json();
    if (repricing) rest["provider"] = repricing->json();
    rest["bad_lines"] = std::move(bad_lines);
    fmt::println("\n],{}", dump_json(rest, 2).substr(1));
  } else {
    fmt::println("{}", report.text());
    if (repricing) fmt::println("\n{}", repricing->text());
    if (bad > 0) fmt::println("\n{} line{} could not be read.", bad, bad == 1 ? "" : "s");
  }
  if (report.hit_ratio() < options.least_hit_ratio || std::isnan(options.least_hit_ratio))
    throw Error("the hit ratio of {:.3f} is below --min-hit-ratio {}", report.hit_ratio(),
                options.least_hit_ratio);
}

}  // namespace

void add_explain(CLI::App& app) {
  auto options = std::make_shared<ExplainOptions>();
  CLI::App& command =
      *app.add_subcommand("explain", "Explain the cache misses in a log of requests");
  command.add_option("LOG", options->log, "JSON Lines, plain or gzipped")->required();
  command
      .add_option("--min-hit-ratio", options->least_hit_ratio,
                  "Fail below this share of cached prompt tokens")
      ->check(CLI::Range(0.0, 1.0));
  command.add_option("--model", options->model, "Price every request as this model's");
  add_provider(command, options->provider,
               "Price the log by this provider's rules, as sent and as optimised");
  add_prices(command, options->prices);
  command.add_flag("--json", options->json, "Report as JSON");
  command.callback([options] { explain(*options); });
}

}  // namespace reprise
