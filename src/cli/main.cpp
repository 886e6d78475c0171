// The commands, but for the benchmarks.
#include <spdlog/sinks/stdout_color_sinks.h>
#include <spdlog/spdlog.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <csignal>
#include <cstdio>
#include <ctime>

#include "base/error.h"
#include "base/machine.h"
#include "cli/bench.h"
#include "cli/cache.h"
#include "cli/compose.h"
#include "cli/explain.h"
#include "cli/flags.h"
#include "cli/lint.h"
#include "cli/plan.h"
#include "cli/serve.h"

namespace reprise {
namespace {

// --cache-ram is also REPRISE_CACHE_RAM.
void add_variables(CLI::App& command) {
  for (CLI::Option* option : command.get_options()) {
    if (option->get_lnames().empty() || option == command.get_help_ptr()) continue;
    std::string name = "REPRISE_" + option->get_lnames().front();
    std::ranges::transform(name, name.begin(),
                           [](unsigned char c) { return c == '-' ? '_' : std::toupper(c); });
    option->envname(name);
  }
}

// The library passes over a variable whose value it would refuse in a flag.
void check_variables(CLI::App& command) {
  for (CLI::Option* option : command.get_options()) {
    const std::optional<std::string> value = environment(option->get_envname().c_str());
    if (!value || option->count() > 0) continue;
    try {
      option->add_result(*value)->run_callback();
    } catch (const CLI::ParseError& error) {
      throw CLI::ValidationError(option->get_envname(), error.what());
    }
  }
}

void add_kv_type(CLI::App& command, ggml_type& type) {
  command
      .add_option_function<std::string>(
          "--kv-type",
          [&type](const std::string& name) {
            type = name == "f16" ? GGML_TYPE_F16 : GGML_TYPE_Q8_0;
          },
          "How keys and values are kept [f16]")
      ->transform(CLI::IsMember({"f16", "q8_0"}, CLI::ignore_case));
}

void add_template_date(CLI::App& command, std::optional<int64_t>& time) {
  const auto set = [&time](const std::string& text) {
    constexpr int kNoon = 12;
    std::tm date{.tm_hour = kNoon, .tm_isdst = -1};
    const char* end = strptime(text.c_str(), "%Y-%m-%d", &date);
    const int day = date.tm_mday;
    time = std::mktime(&date);
    if (end == nullptr || *end != '\0' || date.tm_mday != day)
      throw CLI::ValidationError("--template-date", "must be a date like 2026-12-31");
  };
  command
      .add_option_function<std::string>("--template-date", set,
                                        "The date that a template prints [today]")
      ->type_name("YYYY-MM-DD");
}

void add_prices(CLI::App& command, std::string& file) {
  command.add_option("--prices", file, "A JSON file of models' prices, beyond the built-in ones")
      ->check(CLI::ExistingFile);
}

void add_layout(CLI::App& command, ComposerOptions& options) {
  command.add_option("--skills", options.skills, "A folder of Agent Skills")
      ->check(CLI::ExistingDirectory.description(""))
      ->type_name("DIR");
  command.add_flag("--stabilize", options.stabilize,
                   "Move the current time and run ids from the system prompt to the prompt's end");
}

void add_serve(CLI::App& app) {
  auto options = std::make_shared<ServeOptions>();
  CLI::App& command =
      *app.add_subcommand("serve", "Serve a model through OpenAI's and Anthropic's APIs");
  add_model(command, options->model);
  command.add_option("--host", options->host, "The address to listen on")->capture_default_str();
  command.add_option("--port", options->port, "The port, or 0 for any")
      ->transform(between(0, 65535))
      ->capture_default_str();
  command.add_option("--ctx-size", options->engine.context, "Tokens a request [the most that fit]")
      ->transform(between(2, 1 << 24));
  add_size(command, "--cache-ram", options->engine.cache_bytes,
           "Memory for KV pages, like 512MiB [a quarter of all]");
  add_size(command, "--cache-disk", options->disk_bytes,
           "Disk for KV pages, or 0 for none [a quarter of what is free, up to 20GiB]");
  add_size(command, "--cache-pins", options->pin_bytes,
           "Memory that each tenant's handles and markers may pin [its share of half the cache]");
  command.add_flag("--no-prefix-cache", options->no_prefix_cache,
                   "Compute every prompt from its start");
  command
      .add_option("--api-key", options->access.keys,
                  "A key, which is a tenant of its own; repeatable")
      ->allow_extra_args(false)
      ->type_name("KEY");
  command
      .add_option("--keys-file", options->access.keys_file, "Lines of a tenant's name and its keys")
      ->check(CLI::ExistingFile);
  command
      .add_option("--admin-key", options->access.admin_key, "A key that sees every tenant's totals")
      ->type_name("KEY");
  command.add_flag("--allow-no-key", options->access.allow_no_key,
                   "Listen beyond loopback with no key");
  command
      .add_option("--chat-template", options->chat_template,
                  "A Jinja file to use instead of the model's template")
      ->check(CLI::ExistingFile);
  add_template_date(command, options->template_time);
  add_layout(command, options->composing);
  command
      .add_option("--compact-at", options->composing.compact_at,
                  "Summarise old turns past this many prompt tokens [never]")
      ->transform(between(kLeastCompactAt, 1 << 24))
      ->type_name("TOKENS");
  add_size(command, "--ledger-size", options->ledger_bytes,
           "Disk for records of requests, or 0 for none [512MiB]");
  add_prices(command, options->prices);
  add_engine(command, options->engine_name);
  add_kv_type(command, options->engine.kv_type);
  command.add_option("--gpu-layers", options->engine.gpu_layers, "Layers to put on the GPU [all]")
      ->transform(between(0, 1 << 16));
  add_threads(command, options->engine.threads);
  command.add_flag_callback(
      "--verbose", [] { spdlog::set_level(spdlog::level::debug); }, "Log libllama's messages too");
  add_variables(command);
  command.callback([&command, options] {
    check_variables(command);
    serve(*options);
  });
}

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
  CLI::App& clear = add("clear", "Remove all pages and checkpoints");
  auto also = std::make_shared<AlsoClear>();
  clear.add_flag("--handles", also->handles, "Remove all tenants' handles too");
  clear.add_flag("--responses", also->responses, "Remove all stored responses too");
  clear.add_flag("--turns", also->turns, "Remove all stored turns and summaries too");
  clear.add_flag("--ledger", also->ledger, "Remove all records of requests too");
  set_report(clear, [folder, also] { return clear_cache(folder(), *also); }, cache_cleared_text);
}

int run(int argc, char** argv) {
  spdlog::set_default_logger(spdlog::stderr_color_mt("reprise"));
  spdlog::set_pattern("%H:%M:%S %^%l%$ %v");
  // A closed socket and a file past its limit are errors like any other.
  for (const int number : {SIGPIPE, SIGXFSZ}) std::signal(number, SIG_IGN);

  CLI::App app("An LLM server for agents, built around its prompt cache", "reprise");
  app.set_version_flag("--version", "reprise " REPRISE_VERSION);
  app.require_subcommand(1);
  add_serve(app);
  add_explain(app);
  add_compose(app);
  int status = 0;
  add_lint(app, status);
  add_plan(app);
  add_cache(app);
  add_bench(app, argv[0]);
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
  try {
    return reprise::run(argc, argv);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "reprise: %s\n", error.what());
    return 1;
  }
}
