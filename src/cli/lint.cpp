#include <fmt/format.h>

#include <algorithm>
#include <filesystem>

#include "base/text.h"
#include "cli/commands.h"
#include "cli/flags.h"
#include "compose/lint.h"

namespace reprise {
namespace {

struct LintOptions {
  std::vector<std::string> paths;
  // Each is FILE:LINE, or some of a finding's text.
  std::vector<std::string> accepted;
};

bool accepts(const std::string& given, const compose::Finding& finding) {
  if (finding.kind == "broken" || given.empty()) return false;
  const std::string place = fmt::format("/{}:{}", finding.file, finding.line);
  return place.ends_with(
             '/' + std::filesystem::path(given).lexically_normal().relative_path().string()) ||
         finding.text.find(given) != std::string::npos;
}

// The report's `open` counts the findings that are not accepted.
Json run_lint(const LintOptions& options) {
  Json findings = Json::array();
  size_t files = 0;
  size_t open = 0;
  for (const std::string& path : options.paths) {
    const compose::Linted linted = compose::lint(path);
    files += linted.files;
    for (const compose::Finding& finding : linted.findings) {
      const bool accepted =
          finding.accepted || std::ranges::any_of(options.accepted, [&](const std::string& given) {
            return accepts(given, finding);
          });
      open += accepted ? 0 : 1;
      findings.push_back({{"file", finding.file},
                          {"line", finding.line},
                          {"kind", finding.kind},
                          {"text", finding.text},
                          {"tokens_at_risk", finding.tokens_at_risk},
                          {"accepted", accepted}});
    }
  }
  return {{"files", files}, {"open", open}, {"findings", std::move(findings)}};
}

std::string lint_table(const Json& report) {
  std::string table;
  bool can_move = false;
  for (const Json& finding : report.at("findings")) {
    if (finding.at("accepted") == true) continue;
    const std::string kind = finding.at("kind");
    const std::string text = finding.at("text");
    table += fmt::format("{}:{}: {}: ", finding.at("file").get<std::string>(),
                         finding.at("line").get<size_t>(), kind);
    can_move |= kind != "broken";
    table += kind == "broken"
                 ? text + '\n'
                 : fmt::format("{} puts about {} tokens at risk\n", dump_json(excerpt(text)),
                               finding.at("tokens_at_risk").get<size_t>());
  }
  if (can_move) {
    table +=
        "\nMove each to the end, or into reprise.volatile. To keep one where it is, write\n"
        "\"reprise-lint: accept\" in a comment on its line or the one before, or use --accept.\n";
  }
  const size_t open = report.at("open");
  return table + fmt::format("Files: {}. Findings: {}. Accepted: {}.",
                             report.at("files").get<size_t>(), open,
                             report.at("findings").size() - open);
}

}  // namespace

void add_lint(CLI::App& app, int& status) {
  auto options = std::make_shared<LintOptions>();
  CLI::App& command =
      *app.add_subcommand("lint", "Find what breaks the cache in Skills and prompt templates");
  command.add_option("PATH", options->paths, "Templates, Skills, or folders of them")->required();
  command
      .add_option("--accept", options->accepted,
                  "A finding that is meant, as FILE:LINE or some of its text; repeatable")
      ->allow_extra_args(false);
  const auto run = [options, &status] {
    Json report = run_lint(*options);
    status = report.at("open") == 0 ? 0 : 1;
    return report;
  };
  set_report(command, run, lint_table);
}

}  // namespace reprise
