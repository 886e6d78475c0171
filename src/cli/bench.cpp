#include <fmt/ranges.h>

#include "bench/agents.h"
#include "bench/disk.h"
#include "bench/layouts.h"
#include "bench/peer_report.h"
#include "bench/replay.h"
#include "bench/scenarios/scenarios.h"
#include "bench/semantic.h"
#include "bench/shapes.h"
#include "bench/trace.h"
#include "cli/commands.h"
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
  add_count(command, "--conversations", options->at_once,
            "How many run at once, where a line is a conversation", 1, 1 << 20);
  set_report(command, [options] { return bench::run_trace(*options); }, bench::trace_table);
}

void add_bench_replay(CLI::App& bench) {
  auto options = std::make_shared<bench::ReplayOptions>();
  CLI::App& command =
      *bench.add_subcommand("replay", "Replay a log of requests on any compatible server");
  command.add_option("LOG", options->log, "JSON Lines, plain or gzipped")->required();
  add_target(command, options->target);
  add_count(command, "--max-tokens", options->max_tokens, "Tokens to generate for each request", 1,
            1 << 20);
  set_report(command, [options] { return bench::run_replay(*options); }, bench::replay_table);
}

void add_bench_layouts(CLI::App& bench) {
  auto options = std::make_shared<bench::LayoutsOptions>();
  CLI::App& command =
      *bench.add_subcommand("layouts", "Compare four prompt layouts on any compatible server");
  add_target(command, options->target);
  add_count(command, "--skill-tokens", options->skill_tokens,
            "The Skill's size, if the context allows", 1200, 1 << 20);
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

template <class Count>
void add_counts(CLI::App& command, const char* flag, std::vector<Count>& counts, const char* help,
                int least, int most) {
  command.add_option(flag, counts, help)
      ->delimiter(',')
      ->allow_extra_args(false)
      ->transform(between(least, most))
      ->default_str(fmt::format("{}", fmt::join(counts, ",")));
}

void add_plot(CLI::App& command, std::string& file) {
  command.add_option("--plot", file, "Write a plot here, as SVG")->type_name("FILE");
}

void add_bench_semantic(CLI::App& bench) {
  auto options = std::make_shared<bench::SemanticOptions>();
  auto folder = std::make_shared<ModelOptions>();
  CLI::App& command = *bench.add_subcommand("semantic", "Score the answer cache on labelled pairs");
  command.add_option("FILE", options->file, "JSON or tab-separated, plain or gzipped")->required();
  command.add_option("--limit", options->limit, "Use only the first pairs [all]")
      ->transform(between(1, INT32_MAX));
  add_count(command, "--entries", options->entries, "Add made-up entries up to this many", 0,
            10'000'000);
  add_plot(command, options->plot);
  add_matching(command, options->cache);
  add_cache_dir(command, *folder);
  const auto run = [options, folder] {
    options->cache_folder = folder->cache_folder();
    return bench::run_semantic(*options);
  };
  set_report(command, run, bench::semantic_table);
}

const CLI::Option* add_layers(CLI::App& command) {
  return command.add_option("--layers", "Keep only so many layers of a shape [all]")
      ->transform(between(1, 1000))
      ->type_name("UINT");
}

void add_bench_shape(CLI::App& bench) {
  CLI::App& command =
      *bench.add_subcommand("shape", "Write a well-known model's shape with random weights");
  const CLI::Option* shape = command.add_option("SHAPE")
                                 ->description("NAME[:TYPE], of " + bench::shape_names())
                                 ->required();
  const CLI::Option* file = command.add_option("FILE", "The GGUF file to write")->required();
  command.callback([shape, file, layers = add_layers(command)] {
    const auto path = file->as<std::string>();
    // It could be a real model.
    if (std::filesystem::exists(path)) throw Error("{} exists already; remove it first", path);
    bench::write_shape(shape->as<std::string>(), layers->as<size_t>(), path);
  });
}

// A benchmark that starts servers of its own. The options last as long as the command.
template <class Options>
std::pair<CLI::App&, Options&> add_launching(CLI::App& bench, const std::string& program,
                                             const char* name, const char* help,
                                             Json (*run)(const Options&),
                                             std::string (*table)(const Json&)) {
  auto options = std::make_shared<Options>();
  auto model = std::make_shared<ModelOptions>();
  options->launch.program = program;
  CLI::App& command = *bench.add_subcommand(name, help);
  add_model(command, *model);
  command.get_option("MODEL")->description(fmt::format("{}, or a shape[:type]", kModelHelp));
  const CLI::Option* layers = add_layers(command);
  add_engine(command, options->launch.engine);
  add_threads(command, options->launch.threads);
  command.add_option("--serve-flags", options->launch.serve_flags,
                     "Further flags for our server, like '--cache-vram 8GiB'");
  const auto start = [options, model, layers, run] {
    bench::Launch& launch = options->launch;
    launch.cache_folder = model->cache_folder();
    // A user's folder may have a shape's name.
    const std::string& given = model->name;
    if (!bench::is_shape(given) || std::filesystem::exists(given.substr(0, given.find(':')))) {
      if (!layers->empty())
        throw Error("--layers cuts a shape, and {} is none: see `bench shape --help`", given);
      launch.name = launch.model = std::filesystem::absolute(model->locate());
      return run(*options);
    }
    const TemporaryFolder folder(launch.cache_folder);
    launch.name = layers->empty() ? given : fmt::format("{}, {} layers", given, layers->as<int>());
    launch.model = std::filesystem::absolute(folder.path() / "shape.gguf");
    bench::write_shape(given, layers->as<size_t>(), launch.model);
    return run(*options);
  };
  set_report(command, start, table);
  return {command, *options};
}

// A flag describes the peer before it, or the first if there is none before it.
void add_peers(CLI::App& command, std::vector<bench::Peer>& peers) {
  const auto last = [&peers]() -> bench::Peer& {
    return peers.empty() ? peers.emplace_back() : peers.back();
  };
  const auto add = [&](const char* flag, const char* help, auto take) {
    return command.add_option_function<std::string>(flag, take, help)->trigger_on_parse();
  };
  add("--peer", "The path of llama-server, or any compatible server's URL; repeatable",
      [&peers, last](const std::string& location) {
        bench::Peer& peer = last().location.empty() ? last() : peers.emplace_back();
        peer.location = location;
        if (!peer.is_url() && !std::filesystem::is_regular_file(location))
          throw CLI::ValidationError("--peer", location + " is no file, and no URL with http://");
      });
  add("--peer-flags", "A setting to try that program with; repeatable ['-fa on', '-fa off']",
      [last](const std::string& flags) { last().settings.push_back(flags); });
  add("--peer-name", "What the report calls that peer",
      [last](const std::string& name) { last().name = name; });
  add("--peer-model", "The model to ask that URL for [the first that it lists]",
      [last](const std::string& model) { last().model = model; });
  add("--peer-api-key", "Sent to that URL as a bearer token",
      [last](const std::string& key) { last().api_key = key; });
}

void add_bench_peer(CLI::App& bench, const std::string& program) {
  const auto [command, options] =
      add_launching(bench, program, "peer", "Time prefill and decoding beside other servers",
                    bench::run_peer, bench::peer_table);
  add_peers(command, options.peers);
  add_counts(command, "--depth", options.depths, "Prompt tokens, as 512 or 512,4096", 16, 1 << 20);
  add_counts(command, "--rounds", options.rounds, "Timed requests, at all depths or at each", 1,
             100);
  add_count(command, "--streams", options.streams, "Prompts at once", 1, 64);
  add_count(command, "--after", options.others, "Other conversations to run first", 0, 1000);
  add_kv_type(command, options.kv_type);
  command.add_flag("--shared", options.shared, "The streams go on from one prompt");
  command.add_flag("--one-at-a-time", options.one_at_a_time,
                   "Stop each server before the next, where memory holds only one");
}

void add_bench_agents(CLI::App& bench, const std::string& program) {
  const auto [command, options] =
      add_launching(bench, program, "agents", "Time agents' whole runs beside other servers",
                    bench::run_agents, bench::agents_table);
  CLI::Option* log = command.add_option("LOG", options.log,
                                        "Chat Completions requests as JSON Lines [a made-up run]");
  add_peers(command, options.peers);
  add_count(command, "--prefix-tokens", options.prefix_tokens, "A made-up run's system prompt", 1,
            1 << 20)
      ->excludes(log);
  add_count(command, "--turns", options.turns, "A made-up run's turns", 1, 1000)->excludes(log);
  add_count(command, "--turn-tokens", options.turn_tokens, "The new message of each turn", 1,
            1 << 20)
      ->excludes(log);
  command.add_option("--chat-template", options.chat_template, "A Jinja file for all servers")
      ->check(CLI::ExistingFile);
  add_count(command, "--agents", options.agents, "Copies of the run at once", 1, 64);
  add_count(command, "--max-tokens", options.reply_tokens, "The length of each reply", 1, 1 << 16);
  add_count(command, "--ctx-size", options.context, "A peer's context for each", 256, 1 << 20);
  CLI::Option* restart = command.add_flag("--restart", options.restart,
                                          "Kill each server halfway, and start it again");
  add_count(command, "--back", options.back_tokens,
            "Then time a short turn in an earlier conversation of so many tokens", 0, 1 << 20)
      ->excludes(restart);
}

void add_bench_drafts(CLI::App& bench, const std::string& program) {
  const auto [command, options] =
      add_launching(bench, program, "drafts", "Time decoding with and without drafts",
                    bench::run_drafts, bench::drafts_table);
  add_count(command, "--rounds", options.rounds, "Replies to each task", 1, 100);
  add_count(command, "--depth", options.depth, "Tokens before each task", 0, 1 << 17);
  command.add_option("--draft-model", options.draft_model, "A small model that drafts too")
      ->type_name("MODEL");
}

void add_bench_disk(CLI::App& bench, const std::string& program) {
  const auto [command, options] =
      add_launching(bench, program, "disk", "Time a prompt cold, and from disk after a kill",
                    bench::run_disk, bench::disk_table);
  add_count(command, "--depth", options.depth, "Prompt tokens", 16, 1 << 20);
  add_count(command, "--rounds", options.rounds, "Timed requests of each kind", 1, 100);
}

void add_scenarios(CLI::App& bench, const std::string& program) {
  const auto add = [&](const char* name, const char* help, auto run) {
    return add_launching(bench, program, name, help, run, bench::ways_table);
  };
  {
    const auto [command, options] =
        add("skills", "Compare --skills with a template that has sources first", bench::run_skills);
    add_count(command, "--skills", options.skills, "Skills that take turns", 1, 1000);
    add_count(command, "--skill-tokens", options.skill_tokens, "The size of each", 100, 1 << 17);
    add_count(command, "--rounds", options.rounds, "Requests for each", 1, 100);
  }
  {
    const auto [command, options] = add(
        "tools", "Compare deferred tools with sending all, and with swapping", bench::run_tools);
    add_count(command, "--turns", options.turns, "Of the conversation", 0, 1000);
    add_count(command, "--questions", options.questions, "For the model to answer", 0, 10'000);
  }
  {
    const auto [command, options] =
        add("compaction", "Compare compaction with a sliding window", bench::run_compaction);
    add_count(command, "--turns", options.turns, "Of the conversation", 1, 10'000);
    add_count(command, "--ctx-size", options.context, "The context", 2000, 1 << 20);
  }
  const auto [command, options] =
      add("stabilize", "Compare a timestamp as sent, and with --stabilize", bench::run_stabilize);
  add_count(command, "--policy-tokens", options.policy_tokens, "The text below it", 100, 1 << 17);
  add_count(command, "--rounds", options.rounds, "Timed requests", 1, 100);
}

void add_bench_blend(CLI::App& bench, const std::string& program) {
  const auto [command, options] = add_launching(
      bench, program, "blend", "Weigh speed against accuracy for sources in a new order",
      bench::run_blend, bench::blend_table);
  add_count(command, "--rounds", options.rounds, "Sets of six sources", 1, 100);
  add_count(command, "--source-tokens", options.source_tokens, "The size of each", 100, 10'000);
  add_count(command, "--questions", options.questions, "About each set", 3, 30);
  add_counts(command, "--shares", options.shares, "To recompute, in percent", 0, 100);
  command.add_flag("--alone", options.alone, "Compute each source in a request of its own first");
  add_plot(command, options.plot);
}

}  // namespace

void add_bench(CLI::App& app, const std::string& program) {
  CLI::App& bench = *app.add_subcommand("bench", "Run a benchmark")->require_subcommand(1);
  add_bench_layouts(bench);
  add_bench_replay(bench);
  add_bench_trace(bench);
  add_bench_semantic(bench);
  add_bench_shape(bench);
  add_bench_peer(bench, program);
  add_bench_agents(bench, program);
  add_bench_drafts(bench, program);
  add_bench_disk(bench, program);
  add_scenarios(bench, program);
  add_bench_blend(bench, program);
}

}  // namespace reprise
