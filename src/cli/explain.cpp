#include "cli/explain.h"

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
#include "insight/diagnosis.h"
#include "insight/report.h"
#include "model/progress_bar.h"
#include "protocol/any_prompt.h"
#include "protocol/reported_usage.h"

namespace reprise {
namespace {

// From Unix seconds or milliseconds, or from ISO 8601, which is taken as UTC unless it says
// otherwise.
std::optional<int64_t> logged_time(const Json& time) {
  if (time.is_number() && time > 0 && time < 1e13)
    return static_cast<int64_t>(time.get<double>() * (time > 1e11 ? 1 : 1000));
  std::tm parts{};
  const char* rest = time.is_string() ? strptime(time.get_ref<const std::string&>().c_str(),
                                                 "%Y-%m-%dT%H:%M:%S", &parts)
                                      : nullptr;
  if (rest == nullptr) return std::nullopt;
  std::tm zone{};
  strptime(rest + std::strspn(rest, ".0123456789"), "%z", &zone);
  return 1000 * (timegm(&parts) - zone.tm_gmtoff);
}

class Explainer {
 public:
  explicit Explainer(const ExplainOptions& options)
      : model_(options.model), prices_(options.prices) {}

  insight::Record read(bench::LoggedRequest request) {
    const ForeignPrompt foreign = read_foreign_prompt(request.path, request.body);
    const std::optional<ReportedUsage> reported = read_reported_usage(request.response);
    insight::Record record{.id = std::to_string(request.line), .time = logged_time(request.time)};
    const Json& model = member(request.body, "model");
    record.model = model_.empty() && model.is_string() ? excerpt(model.get<std::string>()) : model_;

    // What a stored response holds is not in the log, so such a request is only counted.
    const bool is_partial = !member(request.body, "previous_response_id").is_null();
    const std::string scope = is_partial ? "line " + record.id : "salt " + foreign.cache_salt;
    insight::Logged logged{.time = record.time,
                           .needs_marker = request.path.find("/messages") != std::string::npos};
    if (reported) logged.prompt_tokens = reported->usage.prompt_tokens;
    if (reported && reported->has_cached) logged.cached_tokens = reported->usage.cached_tokens;
    insight::Diagnosis diagnosis =
        diagnoser_.estimate({record.id, scope, foreign.prompt, foreign.settings}, logged);
    record.conversation = std::move(diagnosis.conversation);
    record.earlier = std::move(diagnosis.earlier);
    record.miss = std::move(diagnosis.miss);
    record.usage = reported ? reported->usage : Usage{diagnosis.prompt_tokens};
    record.estimated = !reported || !reported->has_cached;
    Usage& usage = record.usage;
    if (record.estimated)
      usage.cached_tokens =
          std::min(diagnosis.cached_tokens, usage.prompt_tokens - usage.written_tokens);
    if (record.miss) {
      record.miss->lost_tokens =
          std::min(record.miss->lost_tokens, usage.prompt_tokens - usage.cached_tokens);
      if (record.miss->lost_tokens == 0) record.miss.reset();
    }
    record.costs = prices_.costs(record.model, usage, record.miss ? record.miss->lost_tokens : 0);
    return record;
  }

 private:
  std::string model_;
  insight::Prices prices_;
  insight::Diagnoser diagnoser_{size_t{192} << 20U};
};

}  // namespace

void explain(const ExplainOptions& options) {
  constexpr size_t kMostListed = 1000;
  constexpr size_t kQuickBytes = size_t{8} << 20U;
  Explainer explainer(options);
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
      const insight::Record record = explainer.read(bench::read_logged_request(line));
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
    rest["bad_lines"] = std::move(bad_lines);
    fmt::println("\n],{}", dump_json(rest, 2).substr(1));
  } else {
    fmt::println("{}", report.text());
    if (bad > 0) fmt::println("\n{} line{} could not be read.", bad, bad == 1 ? "" : "s");
  }
  if (report.hit_ratio() < options.least_hit_ratio || std::isnan(options.least_hit_ratio))
    throw Error("the hit ratio of {:.3f} is below --min-hit-ratio {}", report.hit_ratio(),
                options.least_hit_ratio);
}

}  // namespace reprise
