#include <spdlog/spdlog.h>

#include <algorithm>
#include <ctime>

#include "base/machine.h"
#include "cli/commands.h"
#include "cli/flags.h"
#include "cli/gateway.h"
#include "protocol/settings.h"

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

// Each flag sets the request's field of its name, and is checked as that is.
void add_defaults(CLI::App& command, Json& fields) {
  const auto add = [&](const std::string& flag, const char* key, const char* type, auto read) {
    const auto set = [&fields, flag, key, read](const std::string& text) {
      try {
        fields[key] = read(text);
        read_defaults(fields, {});
      } catch (const Error& error) {
        throw CLI::ValidationError(flag, error.what());
      }
    };
    return command.add_option_function<std::string>(flag, set)->type_name(type)->group(
        "DEFAULTS, for requests that do not say");
  };
  const auto as_json = [](const std::string& text) {
    // A shell's user may write `.7`, which JSON lacks.
    const Json value = json_or_null(text.starts_with('.') ? "0" + text : text);
    return value.is_null() ? Json(text) : value;
  };
  for (const char* key :
       {"temperature", "top_k", "top_p", "min_p", "repetition_penalty", "repeat_last_n",
        "presence_penalty", "frequency_penalty", "seed", "max_tokens"}) {
    std::string flag = fmt::format("--{}", key);
    std::ranges::replace(flag, '_', '-');
    add(flag, key, "NUMBER", as_json);
  }
  add("--reasoning", "reasoning", "on|off|auto", std::identity())
      ->description("Whether a model that can think does so");
  add("--reasoning-effort", "reasoning_effort", "WORD", std::identity())
      ->description("Such as low or high");
  add("--reasoning-budget", "reasoning_budget", "TOKENS", as_json)
      ->description("Reasoning is closed after so many");
  add("--chat-template-kwargs", "chat_template_kwargs", "JSON", as_json)
      ->description("Variables for the template");
}

void add_vision(CLI::App& command, VisionOptions& options) {
  CLI::Option* projector =
      command
          .add_option("--mmproj", options.projector,
                      "The vision tower's GGUF file [the one that comes with the model]")
          ->check(CLI::ExistingFile);
  command.add_flag("--no-mmproj", options.is_off, "Load no vision tower, and read text only")
      ->excludes(projector);
  for (const auto& [flag, tokens, help] :
       {std::tuple{"--image-min-tokens", &options.min_tokens, "Smaller images are scaled up"},
        {"--image-max-tokens", &options.max_tokens, "Larger images are scaled down"}}) {
    command.add_option(flag, *tokens, fmt::format("{} [as the model says]", help))
        ->transform(between(1, 16384));
  }
  command
      .add_option("--image-host", options.hosts,
                  "Fetch images whose URL has this host, like example.com; repeatable")
      ->allow_extra_args(false)
      ->type_name("HOST[:PORT]");
}

void add_answer_cache(CLI::App& command, ListenOptions& options) {
  command.add_flag("--semantic-cache", options.semantic_cache,
                   "Give a stored answer to a question that means the same");
  add_count(command, "--semantic-ttl", options.semantic.limits.seconds,
            "Seconds that an answer lasts", 1, INT32_MAX);
  add_size(command, "--semantic-size", options.semantic_bytes,
           "Disk for each tenant's answers [256MiB]");
  add_matching(command, options.semantic);
}

void add_listening(CLI::App& command, ListenOptions& options) {
  command.add_option("--host", options.host, "The address to listen on")->capture_default_str();
  add_count(command, "--port", options.port, "The port, or 0 for any", 0, 65535);
  command
      .add_option("--api-key", options.access.keys,
                  "A key, which is a tenant of its own; repeatable")
      ->allow_extra_args(false)
      ->type_name("KEY");
  command
      .add_option("--keys-file", options.access.keys_file,
                  "Lines of a tenant's name and its keys; SIGHUP reloads it")
      ->check(CLI::ExistingFile);
  command
      .add_option("--admin-key", options.access.admin_key, "A key that sees every tenant's totals")
      ->type_name("KEY");
  command.add_flag("--allow-no-key", options.access.allow_no_key,
                   "Listen beyond loopback with no key");
  command
      .add_option("--cors-origin", options.access.cors_origins,
                  "Let pages from there call the API, like http://localhost:5173; repeatable")
      ->allow_extra_args(false)
      ->type_name("ORIGIN");
  add_layout(command, options.composing);
  command
      .add_option("--compact-at", options.composing.compact_at,
                  "Summarise old turns past this many prompt tokens [never]")
      ->transform(between(kLeastCompactAt, 1 << 24))
      ->type_name("TOKENS");
  add_answer_cache(command, options);
  add_size(command, "--ledger-size", options.ledger_bytes,
           "Disk for records of requests, or 0 for none [512MiB]");
  add_prices(command, options.prices);
  command
      .add_option("--record", options.record,
                  "Append each request to this log, for explain and bench replay")
      ->type_name("FILE");
  add_count(command, "--drain-timeout", options.drain_seconds,
            "Seconds that open requests and writes get after SIGTERM", 0, 86'400);
}

}  // namespace

void add_serve(CLI::App& app) {
  auto options = std::make_shared<ServeOptions>();
  CLI::App& command =
      *app.add_subcommand("serve", "Serve a model through OpenAI's and Anthropic's APIs");
  command
      .add_option("MODEL", options->models,
                  fmt::format("{}; or several, as NAME=MODEL", kModelHelp))
      ->required();
  add_model_settings(command, options->model);
  add_listening(command, options->listening);
  command
      .add_option("--ctx-size", options->engine.context,
                  "Tokens a request, like 32K [the most that fit]")
      ->transform(token_count());
  command.add_option("--served-model-name", options->served_name, "What replies call the model");
  command.add_option("--alias", options->aliases, "A further name for a model; repeatable")
      ->allow_extra_args(false)
      ->type_name("NAME=MODEL");
  add_defaults(command, options->defaults);
  add_size(command, "--cache-vram", options->engine.cache_vram_bytes,
           "GPU memory for KV pages, with the cuda engine [all that is free]");
  add_size(command, "--cache-ram", options->engine.cache_bytes,
           "Main memory for KV pages, like 512MiB [a quarter of all]");
  add_size(command, "--memory", options->memory,
           "Main memory for all models' weights and caches [all]");
  command
      .add_option("--models-max", options->most_loaded,
                  "Chat models that are loaded at once [all that fit, or 1 on a GPU]")
      ->transform(between(1, 1000));
  add_size(command, "--cache-disk", options->disk_bytes,
           "Disk for KV pages, or 0 for none [a quarter of what is free, up to 20GiB]");
  add_size(command, "--cache-weights", options->weight_file_bytes,
           "Disk for repacked weights, or 0 for none [half of what is free, up to 100GiB]");
  command
      .add_option("--cache-remote", options->remote,
                  "Valkey or Redis to share with other workers, like valkey://:PASSWORD@HOST:6379")
      ->type_name("URL");
  command.add_flag("--public-load", options->public_load,
                   "Let routers read the server's load with no key");
  command.add_flag("--allow-bare-router", options->allow_bare_router,
                   "Answer SGLang's router with no gateway before it, which loses cache_salt");
  add_size(command, "--cache-pins", options->pin_bytes,
           "Memory that each tenant's handles and markers may pin [its share of half the cache]");
  command.add_flag("--no-prefix-cache", options->no_prefix_cache,
                   "Compute every prompt from its start");
  command
      .add_option("--chat-template", options->chat_template,
                  "A Jinja file to use instead of the model's template")
      ->check(CLI::ExistingFile);
  add_template_date(command, options->template_time);
  add_vision(command, options->vision);
  add_engine(command, options->engine_name);
  add_kv_type(command, options->engine.kv_type);
  command.add_option("--gpu-layers", options->engine.gpu_layers, "Layers to put on the GPU [all]")
      ->transform(between(0, 1 << 16));
  add_size(command, "--gpu-memory", options->engine.gpu_bytes,
           "The most GPU memory that the cuda engine takes in all [all that is free]");
  command.add_flag("--cpu-moe", options->engine.cpu_moe,
                   "Have the cuda engine keep all experts in main memory");
  add_threads(command, options->engine.threads);
  add_count(command, "--draft-tokens", options->engine.draft_tokens,
            "The most draft tokens that a step verifies, from 0 to 32", 0, 32);
  command
      .add_option("--draft-model", options->draft_model,
                  "A much smaller model with the same vocabulary, which drafts tokens")
      ->type_name("MODEL");
  command
      .add_option("--max-queue", options->most_waiting,
                  "Replies that may wait before further requests get a 429; at least 1")
      ->transform(between(1, 1 << 20))
      ->capture_default_str();
  command.add_flag_callback(
      "--verbose", [] { spdlog::set_level(spdlog::level::debug); }, "Log libllama's messages too");
  add_variables(command);
  command.callback([&command, options] {
    check_variables(command);
    serve(*options);
  });
}

void add_gateway(CLI::App& app) {
  struct Options {
    ListenOptions listening;
    GatewayOptions gateway;
    ModelOptions folder;
  };
  auto options = std::make_shared<Options>();
  UpstreamOptions& upstream = options->gateway.upstream;
  CLI::App& command =
      *app.add_subcommand("gateway", "Stand in front of a hosted provider or another server");
  command.add_option("--upstream", upstream.url, "Its root, like https://api.anthropic.com")
      ->required()
      ->type_name("URL");
  command.add_flag("--optimize", options->gateway.optimize,
                   "Sort tools, place cache markers, and ask for usage");
  add_provider(command, upstream.provider, "Whose rules its cache follows [as its replies show]");
  add_count(command, "--upstream-timeout", upstream.timeout_seconds,
            "Seconds that it may stay silent", 1, 86'400);
  add_listening(command, options->listening);
  add_cache_dir(command, options->folder);
  add_variables(command);
  command.callback([&command, options] {
    check_variables(command);
    run_gateway(options->listening, options->gateway, options->folder);
  });
}

}  // namespace reprise
