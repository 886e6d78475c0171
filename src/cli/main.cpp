// The commands and their flags.
#include <spdlog/sinks/stdout_color_sinks.h>
#include <spdlog/spdlog.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <csignal>
#include <cstdio>

#include "base/error.h"
#include "base/machine.h"
#include "base/size.h"
#include "bench/layouts.h"
#include "bench/peer.h"
#include "cli/serve.h"

namespace reprise {
namespace {

const CLI::Validator kSize(
    [](std::string& text) -> std::string {
      try {
        text = std::to_string(parse_size(text));
        return "";
      } catch (const Error& error) {
        return error.what();
      }
    },
    "");

CLI::Validator between(int least, int most) {
  return CLI::Range(least, most).description("");
}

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

void add_model(CLI::App& command, ModelOptions& model) {
  command.add_option("MODEL", model.name, "A GGUF file, folder[:quant] or owner/repo[:quant]")
      ->required();
  command
      .add_option("--cache-dir", model.cache_dir,
                  "Where imported models are kept [~/.cache/reprise]")
      ->type_name("DIR");
}

void add_threads(CLI::App& command, size_t& threads) {
  threads = usable_cores();
  command.add_option("--threads", threads, "Threads for the model")
      ->check(between(1, 1024))
      ->capture_default_str();
}

void add_target(CLI::App& command, bench::Target& target) {
  command.add_option("--url", target.url, "The server's root")->required();
  command.add_option("--model", target.model, "The model to ask for [the first that it lists]");
  command.add_option("--api-key", target.api_key, "Sent as a bearer token")
      ->envname("REPRISE_API_KEY");
}

// Prints a report as a table, or as JSON.
template <class Run, class Table>
void set_report(CLI::App& command, const Run& run, Table table) {
  const CLI::Option* json = command.add_flag("--json", "Report as JSON");
  command.callback([=] {
    const Json report = run();
    fmt::println("{}", json->as<bool>() ? dump_json(report, 2) : table(report));
  });
}

void add_serve(CLI::App& app) {
  auto options = std::make_shared<ServeOptions>();
  CLI::App& command = *app.add_subcommand("serve", "Serve a model through the OpenAI API");
  add_model(command, options->model);
  command.add_option("--host", options->host, "The address to listen on")->capture_default_str();
  command.add_option("--port", options->port, "The port, or 0 for any")
      ->check(between(0, 65535))
      ->capture_default_str();
  command.add_option("--ctx-size", options->context, "Tokens a request [the most that fit]")
      ->check(between(2, 1 << 24));
  command
      .add_option("--cache-ram", options->cache_ram,
                  "Memory for KV pages, like 512MiB [a quarter of all]")
      ->transform(kSize)
      ->type_name("SIZE");
  command.add_flag("--no-prefix-cache", options->no_prefix_cache,
                   "Compute every prompt from its start");
  command.add_option("--engine", options->engine, "What runs the model")
      ->check(CLI::IsMember({"auto", "native"}))
      ->capture_default_str();
  add_threads(command, options->threads);
  command.add_flag_callback(
      "--verbose", [] { spdlog::set_level(spdlog::level::debug); }, "Log libllama's messages too");
  add_variables(command);
  command.callback([options] { serve(*options); });
}

void add_bench_layouts(CLI::App& bench) {
  auto options = std::make_shared<bench::LayoutsOptions>();
  CLI::App& command =
      *bench.add_subcommand("layouts", "Compare four prompt layouts on any compatible server");
  add_target(command, options->target);
  command
      .add_option("--skill-tokens", options->skill_tokens,
                  "The Skill's size, if the context allows")
      ->check(between(1200, 1 << 20))
      ->capture_default_str();
  for (const auto& [name, price] : {std::pair{"input", &options->input_price},
                                    {"cached", &options->cached_price},
                                    {"output", &options->output_price}}) {
    command
        .add_option(fmt::format("--{}-price", name), *price,
                    fmt::format("Dollars a million {} tokens", name))
        ->check(CLI::NonNegativeNumber.description(""))
        ->capture_default_str();
  }
  set_report(command, [options] { return bench::run_layouts(*options); }, bench::layouts_table);
}

void add_bench_peer(CLI::App& bench, const std::string& program) {
  auto options = std::make_shared<bench::PeerOptions>();
  auto model = std::make_shared<ModelOptions>();
  options->program = program;
  CLI::App& command =
      *bench.add_subcommand("peer", "Time prefill and decoding beside llama-server");
  add_model(command, *model);
  command.add_option("--peer", options->peer, "The path of llama-server")
      ->required()
      ->check(CLI::ExistingFile);
  command.add_option("--depth", options->depth, "Prompt tokens")
      ->check(between(16, 1 << 20))
      ->capture_default_str();
  command.add_option("--rounds", options->rounds, "Timed requests to each server")
      ->check(between(1, 100))
      ->capture_default_str();
  add_threads(command, options->threads);
  const auto run = [options, model] {
    options->model = std::filesystem::absolute(model->locate());
    return bench::run_peer(*options);
  };
  set_report(command, run, bench::peer_table);
}

int run(int argc, char** argv) {
  spdlog::set_default_logger(spdlog::stderr_color_mt("reprise"));
  spdlog::set_pattern("%H:%M:%S %^%l%$ %v");
  std::signal(SIGPIPE, SIG_IGN);

  CLI::App app("An LLM server for agents, built around its prompt cache", "reprise");
  app.set_version_flag("--version", "reprise " REPRISE_VERSION);
  app.require_subcommand(1);
  add_serve(app);
  CLI::App& bench = *app.add_subcommand("bench", "Run a benchmark")->require_subcommand(1);
  add_bench_layouts(bench);
  add_bench_peer(bench, argv[0]);
  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& success) {
    return app.exit(success);
  } catch (const CLI::ParseError& error) {
    fmt::println(stderr, "reprise: {}; see --help", error.what());
    return 2;
  }
  return 0;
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
