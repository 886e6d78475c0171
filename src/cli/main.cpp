// The commands, but for the servers and the benchmarks.
#include <ggml.h>
#include <spdlog/sinks/stdout_color_sinks.h>
#include <spdlog/spdlog.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <ctime>
#ifdef __GLIBC__
#include <malloc.h>
#endif

#include "base/error.h"
#include "base/machine.h"
#include "cli/bench.h"
#include "cli/cache.h"
#include "cli/compose.h"
#include "cli/explain.h"
#include "cli/flags.h"
#include "cli/help.h"
#include "cli/lint.h"
#include "cli/plan.h"
#include "cli/servers.h"

namespace reprise {
namespace {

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

void add_compose(CLI::App& app) {
  auto options = std::make_shared<ComposeOptions>();
  CLI::App& command =
      *app.add_subcommand("compose", "Print a request with its prompt laid out, for any provider");
  command.add_option("REQUEST", options->request, "A JSON file, or - to read it")->required();
  add_layout(command, options->layout);
  command
      .add_option_function<std::string>(
          "--api",
          [options](const std::string& name) {
            options->api = name == "chat" ? Api::kChat : Api::kResponses;
            if (name == "messages") options->api = Api::kMessages;
          },
          "The request's API [as its fields show]")
      ->transform(CLI::IsMember({"chat", "messages", "responses"}, CLI::ignore_case));
  command.callback([options] { fmt::println("{}", dump_json(compose_request(*options), 2)); });
}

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

void add_plan(CLI::App& app) {
  auto options = std::make_shared<PlanOptions>();
  CLI::App& command =
      *app.add_subcommand("plan", "Size a model's memory, without downloading its weights");
  command.add_option("MODEL", options->model, kModelHelp)->required();
  add_size(command, "--memory", options->memory,
           "The memory to fit in, like 80GB [this machine's]");
  command.add_option("--ctx-size", options->context, "Tokens a conversation [the model's context]")
      ->transform(between(1, 1 << 24));
  add_kv_type(command, options->kv_type);
  command
      .add_option("--engine", options->engine, "With cuda, the memory is an NVIDIA GPU's [auto]")
      ->check(CLI::IsMember({"auto", "cuda"}));
  command.add_flag("--cpu-moe", options->cpu_moe,
                   "With --engine cuda, keep all experts in main memory");
  set_report(command, [options] { return run_plan(*options); }, plan_table);
}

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

int run(int argc, char** argv) {
  spdlog::set_default_logger(spdlog::stderr_color_mt("reprise"));
  spdlog::set_pattern("%H:%M:%S %^%l%$ %v");
  // A closed socket and a file past its limit are errors like any other.
  for (const int number : {SIGPIPE, SIGXFSZ}) std::signal(number, SIG_IGN);
#ifdef __GLIBC__
  // One request's thread evicts the text that another has cached. With a heap for each thread, the
  // room that this leaves is not used again, and the process grows.
  mallopt(M_ARENA_MAX, 1);
#endif

  CLI::App app("An LLM server for agents, built around its prompt cache", "reprise");
  app.set_version_flag("--version", "reprise " REPRISE_VERSION);
  app.require_subcommand(1);
  add_serve(app);
  add_gateway(app);
  add_explain(app);
  add_compose(app);
  int status = 0;
  add_lint(app, status);
  add_plan(app);
  add_cache(app);
  add_bench(app, argv[0]);
  add_examples(app);
  // The scripts in deploy/completions ask this.
  if (argc > 1 && argv[1] == std::string_view("__complete")) {
    fmt::print("{}", completions(app, {argv + 2, argv + argc}));
    return 0;
  }
  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& success) {
    return app.exit(success);
  } catch (const CLI::ParseError& error) {
    const std::vector<std::string> unknown = app.remaining(true);
    fmt::println(
        stderr, "reprise: {}; see --help",
        unknown.empty() ? error.what() : "'" + unknown.front() + "' is no command or flag here");
    return 2;
  }
  return status;
}

}  // namespace
}  // namespace reprise

int main(int argc, char** argv) {
  // libllama aborts on many faults of a model's file.
  ggml_set_abort_callback([](const char* message) {
    std::fprintf(stderr, "reprise: libllama cannot run this model, and has stopped at %s\n",
                 message);
    std::_Exit(1);
  });
  try {
    return reprise::run(argc, argv);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "reprise: %s\n", error.what());
    return 1;
  }
}
