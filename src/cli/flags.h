// Flags that several commands have.
#pragma once

#include <fmt/format.h>

#include <CLI/CLI.hpp>
#include <cstddef>
#include <optional>
#include <string>

#include "base/json.h"
#include "cli/serve.h"
#include "semantic_cache/matcher.h"

namespace reprise {

constexpr const char* kModelHelp = "A GGUF file, folder[:quant] or owner/repo[:quant]";

CLI::Validator between(int least, int most);
/// As in vLLM, `32k` is 32,000 and `32K` is 32,768.
CLI::Validator token_count();

/// A whole number, whose default the help shows.
template <class Count>
CLI::Option* add_count(CLI::App& command, const char* flag, Count& count, const char* help,
                       int least, int most) {
  return command.add_option(flag, count, help)
      ->transform(between(least, most))
      ->capture_default_str();
}

void add_size(CLI::App& command, const char* flag, std::optional<size_t>& bytes, const char* help);
void add_cache_dir(CLI::App& command, ModelOptions& model);
/// Its revision and its cache folder.
void add_model_settings(CLI::App& command, ModelOptions& model);
/// With those.
void add_model(CLI::App& command, ModelOptions& model);
void add_engine(CLI::App& command, std::string& name);
void add_threads(CLI::App& command, size_t& threads);
void add_kv_type(CLI::App& command, std::optional<ggml_type>& type);
void add_prices(CLI::App& command, std::string& file);
void add_layout(CLI::App& command, ComposerOptions& options);
/// How the answer cache compares questions.
void add_matching(CLI::App& command, semantic::Options& options);
void add_provider(CLI::App& command, std::string& name, const char* help);

/// Prints a report as a table, or as JSON.
template <class Run, class Table>
void set_report(CLI::App& command, const Run& run, Table table) {
  const CLI::Option* json = command.add_flag("--json", "Report as JSON");
  command.callback([=] {
    const Json report = run();
    fmt::println("{}", json->as<bool>() ? dump_json(report, 2) : table(report));
  });
}

}  // namespace reprise
