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
#include "bench/replay.h"
#include "cli/plan.h"
#include "cli/serve.h"

namespace reprise {
namespace {

constexpr const char* kModelHelp = "A GGUF file, folder[:quant] or owner/repo[:quant]";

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

// The library would read a leading zero as octal.
CLI::Validator between(int least, int most) {
  return {[=](std::string& text) {
            text.erase(0, std::min(text.find_first_not_of('0'), text.size() - 1));
            return CLI::Range(least, most)(text);
          },
          ""};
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

void add_engine(CLI::App& command, std::string& name) {
  command.add_option("--engine", name, "What runs the model")
      ->transform(CLI::IsMember({"auto", "native", "llama"}, CLI::ignore_case))
      ->capture_default_str();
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

void add_model(CLI::App& command, ModelOptions& model) {
  command.add_option("MODEL", model.name, kModelHelp)->required();
  command
      .add_option("--cache-dir", model.cache_dir,
                  "Where imported models are kept [~/.cache/reprise]")
      ->type_name("DIR");
}

void add_threads(CLI::App& command, size_t& threads) {
  threads = usable_cores();
  command.add_option("--threads", threads, "Threads for the model")
      ->transform(between(1, 1024))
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
      ->transform(between(0, 65535))
      ->capture_default_str();
  command.add_option("--ctx-size", options->engine.context, "Tokens a request [the most that fit]")
      ->transform(between(2, 1 << 24));
  command
      .add_option("--cache-ram", options->engine.cache_bytes,
                  "Memory for KV pages, like 512MiB [a quarter of all]")
      ->transform(kSize)
      ->type_name("SIZE");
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
  command.add_flag("--allow-no-key", options->access.allow_no_key,
                   "Listen beyond loopback with no key");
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

void add_plan(CLI::App& app) {
  auto options = std::make_shared<PlanOptions>();
  CLI::App& command =
      *app.add_subcommand("plan", "Size a model's memory, without downloading its weights");
  command.add_option("MODEL", options->model, kModelHelp)->required();
  command
      .add_option("--memory", options->memory, "The memory to fit in, like 80GB [this machine's]")
      ->transform(kSize)
      ->type_name("SIZE");
  command.add_option("--ctx-size", options->context, "Tokens a conversation [the model's context]")
      ->transform(between(1, 1 << 24));
  add_kv_type(command, options->kv_type);
  set_report(command, [options] { return run_plan(*options); }, plan_table);
}

void add_bench_replay(CLI::App& bench) {
  auto options = std::make_shared<bench::ReplayOptions>();
  CLI::App& command =
      *bench.add_subcommand("replay", "Replay a log of requests on any compatible server");
  command.add_option("LOG", options->log, "JSON Lines, plain or gzipped")->required();
  add_target(command, options->target);
  command.add_option("--max-tokens", options->max_tokens, "Tokens to generate for each request")
      ->transform(between(1, 1 << 20))
      ->capture_default_str();
  set_report(command, [options] { return bench::run_replay(*options); }, bench::replay_table);
}

void add_bench_layouts(CLI::App& bench) {
  auto options = std::make_shared<bench::LayoutsOptions>();
  CLI::App& command =
      *bench.add_subcommand("layouts", "Compare four prompt layouts on any compatible server");
  add_target(command, options->target);
  command
      .add_option("--skill-tokens", options->skill_tokens,
                  "The Skill's size, if the context allows")
      ->transform(between(1200, 1 << 20))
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
      ->transform(between(16, 1 << 20))
      ->capture_default_str();
  command.add_option("--rounds", options->rounds, "Timed requests to each server")
      ->transform(between(1, 100))
      ->capture_default_str();
  command.add_option("--streams", options->streams, "Prompts at once")
      ->transform(between(1, 64))
      ->capture_default_str();
  command.add_option("--after", options->others, "Other conversations to run first")
      ->transform(between(0, 1000))
      ->capture_default_str();
  add_engine(command, options->engine);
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
  add_plan(app);
  CLI::App& bench = *app.add_subcommand("bench", "Run a benchmark")->require_subcommand(1);
  add_bench_layouts(bench);
  add_bench_replay(bench);
  add_bench_peer(bench, argv[0]);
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
