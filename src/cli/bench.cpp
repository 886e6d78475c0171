#include "cli/bench.h"

#include "bench/disk.h"
#include "bench/layouts.h"
#include "bench/peer.h"
#include "bench/replay.h"
#include "bench/trace.h"
#include "cli/flags.h"

namespace reprise {
namespace {

void add_target(CLI::App& command, bench::Target& target) {
  command.add_option("--url", target.url, "The server's root")->required();
  command.add_option("--model", target.model, "The model to ask for [the first that it lists]");
  command.add_option("--api-key", target.api_key, "Sent as a bearer token")
      ->envname("REPRISE_API_KEY");
}

void add_bench_trace(CLI::App& bench) {
  auto options = std::make_shared<bench::TraceOptions>();
  CLI::App& command =
      *bench.add_subcommand("trace", "Simulate eviction on a trace of block hashes");
  command.add_option("FILE", options->file, "JSON Lines, plain or gzipped")->required();
  command.add_option("--capacity-blocks", options->capacity, "The cache's size")
      ->required()
      ->transform(between(1, INT32_MAX));
  command.add_option("--policy", options->policy, "Run only this one [all three]")
      ->transform(CLI::IsMember({"default", "lru", "optimal"}, CLI::ignore_case));
  command
      .add_option("--conversations", options->at_once,
                  "How many run at once, where a line is a conversation")
      ->transform(between(1, 1 << 20))
      ->capture_default_str();
  set_report(command, [options] { return bench::run_trace(*options); }, bench::trace_table);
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
    options->cache_folder = model->cache_folder();
    return bench::run_peer(*options);
  };
  set_report(command, run, bench::peer_table);
}

void add_bench_disk(CLI::App& bench, const std::string& program) {
  auto options = std::make_shared<bench::DiskOptions>();
  auto model = std::make_shared<ModelOptions>();
  options->program = program;
  CLI::App& command =
      *bench.add_subcommand("disk", "Time a prompt cold, and from disk after a kill");
  add_model(command, *model);
  command.add_option("--depth", options->depth, "Prompt tokens")
      ->transform(between(16, 1 << 20))
      ->capture_default_str();
  command.add_option("--rounds", options->rounds, "Timed requests of each kind")
      ->transform(between(1, 100))
      ->capture_default_str();
  add_engine(command, options->engine);
  add_threads(command, options->threads);
  const auto run = [options, model] {
    options->model = std::filesystem::absolute(model->locate());
    options->cache_folder = model->cache_folder();
    return bench::run_disk(*options);
  };
  set_report(command, run, bench::disk_table);
}

}  // namespace

void add_bench(CLI::App& app, const std::string& program) {
  CLI::App& bench = *app.add_subcommand("bench", "Run a benchmark")->require_subcommand(1);
  add_bench_layouts(bench);
  add_bench_replay(bench);
  add_bench_trace(bench);
  add_bench_peer(bench, program);
  add_bench_disk(bench, program);
}

}  // namespace reprise
