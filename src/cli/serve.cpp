#include "cli/serve.h"

#include <spdlog/spdlog.h>

#include "base/error.h"
#include "base/files.h"
#include "base/machine.h"
#include "base/size.h"
#include "base/text.h"
#include "engine/choice.h"
#include "http/router_guard.h"
#include "model/source.h"
#include "protocol/settings.h"
#include "routes/routes.h"
#include "routes/worker_routes.h"
#include "serving/eraser.h"

namespace reprise {
namespace {

namespace fs = std::filesystem;

std::string served_name(const std::string& given) {
  if (fs::is_regular_file(given)) return fs::path(given).stem();
  return fs::is_directory(given) ? fs::canonical(given).filename().string() : given;
}

std::optional<std::string> read_template(const std::string& path) {
  if (path.empty()) return std::nullopt;
  const MappedFile file(path);
  const std::string_view source = without_byte_order_mark(file.text());
  if (!is_utf8(source) || source.find('{') == std::string_view::npos ||
      source.find("messages") == std::string_view::npos)
    throw Error("{} is not a Jinja chat template in UTF-8", path);
  return std::string(source);
}

std::string checkpoint_cost(const CheckpointShape& checkpoint) {
  if (!checkpoint.needed()) return "";
  const std::string size = format_size(checkpoint.most_bytes());
  return checkpoint.block_pages > 0
             ? fmt::format(", less checkpoints of up to {}, which share the windows that overlap",
                           size)
             : fmt::format(", less checkpoints of {}", size);
}

void log_budget(const ChosenEngine& chosen, const Budget& budget, bool reuses,
                const fs::path& cache_folder) {
  const EngineInfo& engine = chosen.engine->info();
  const PageShape page = engine.page;
  spdlog::info("engine: {}, because {}", engine.description, chosen.reason);
  spdlog::info("weights: {}{}", format_size(engine.weight_bytes),
               engine.mapped_bytes > 0 ? fmt::format(", mapped from a file of {} in {}",
                                                     format_size(engine.mapped_bytes),
                                                     weight_files::folder_in(cache_folder).string())
                                       : "");
  spdlog::info("context: {} tokens a request{}", budget.context,
               engine.context_bytes > 0
                   ? fmt::format(", {} {} for up to {} requests at once",
                                 engine.has_context ? "in" : "and recurrent state of",
                                 format_size(engine.context_bytes), engine.max_sequences)
                   : "");
  spdlog::info("cache: up to {} of {}, for {} tokens at {} each{}{}",
               format_size(budget.cache_pages * page.bytes),
               engine.device_bytes ? "GPU memory" : "RAM", budget.cache_pages * page.tokens,
               format_size(page.bytes / page.tokens), checkpoint_cost(engine.checkpoint),
               reuses ? "" : "; reuse is off");
  if (const size_t least = 4 * engine.checkpoint.most_bytes();
      reuses && budget.cache_pages * page.bytes < least) {
    spdlog::warn(
        "the cache holds checkpoints of too few conversations to be of much use; raise {} above {}",
        budget.pool_flag, format_size(least));
  }
  if (reuses && budget.host_pages > 0) {
    spdlog::info("ram: up to {} of pinned memory, for {} tokens",
                 format_size(budget.host_pages * page.bytes), budget.host_pages * page.tokens);
  }
}

void log_template(const ServedModel& served) {
  const ReplyFormat& format = served.prompts.format();
  if (served.model.chat_template && !served.prompts.traits().chats) {
    return spdlog::warn(
        "the chat template renders no chat; use /v1/completions, or give another --chat-template");
  }
  if (!format.reads_calls)
    spdlog::warn(
        "the chat template's tool calls cannot be read back, so requests with tools are refused");
  const ToolCall example{.name = "NAME", .arguments = {{"KEY", "VALUE"}}};
  spdlog::info(
      "replies: {}, {}",
      format.reads_calls
          ? "tool calls as " + fill(write_calls(format.calls, {&example, 1}), '\n', "")
          : "no tool calls",
      format.reasoning.open.empty() ? "no reasoning" : "reasoning in " + format.reasoning.open);
}

void warn_of_idle_flags(const EngineOptions& options, const EngineInfo& engine) {
  if (engine.device_bytes) return;
  for (const auto& [flag, is_set] :
       {std::pair{"--cache-vram", options.cache_vram_bytes.has_value()},
        {"--gpu-memory", options.gpu_bytes.has_value()},
        {"--cpu-moe", options.cpu_moe}}) {
    if (is_set)
      spdlog::warn("{} has no effect: it is for the cuda engine, which is not in use", flag);
  }
}

// All that a page's bytes depend on, but for its tokens and namespace.
std::string kv_fingerprint_of(const ServeOptions& options, const Model& model,
                              const EngineInfo& engine) {
  return fmt::format("{} {} {} {}", model.file.digest(options.model.cache_folder()),
                     engine.page.tokens, engine.page.bytes, engine.kv_fingerprint);
}

disk::Claim claim_disk(const ServeOptions& options) {
  if (options.no_prefix_cache) return {};
  const fs::path folder = options.model.cache_folder();
  return disk::Claim::of(folder, options.disk_bytes, weight_files::total_bytes(folder));
}

ChosenEngine start_engine(const ServeOptions& options, const Model& model, disk::Claim pages) {
  const fs::path folder = options.model.cache_folder();
  EngineOptions engine = options.engine;
  engine.weight_files = {.cache_folder = folder,
                         .budget = options.weight_file_bytes,
                         .reserved_bytes = pages.unfilled,
                         .model = served_name(options.model.name)};
  return choose_engine(model.file, options.engine_name, engine, folder);
}

std::optional<disk::Settings> plan_disk(const ServeOptions& options, const Model& model,
                                        const EngineInfo& engine, size_t budget) {
  if (options.disk_bytes == 0U) return std::nullopt;
  const size_t least = (size_t{512} << 10U) + engine.page.bytes + engine.checkpoint.most_bytes();
  if (options.disk_bytes.value_or(least) < least) {
    throw Error("--cache-disk {} holds nothing of this model; give at least {}, or 0 for none",
                format_size(*options.disk_bytes), format_size(least));
  }
  return disk::Settings{.cache_folder = options.model.cache_folder(),
                        .budget = budget,
                        .geometry = geometry_of(engine),
                        .kv_fingerprint = kv_fingerprint_of(options, model, engine),
                        .model = served_name(options.model.name),
                        .engine = engine.description,
                        .budget_grows = !options.disk_bytes};
}

LoadedModel load_model(const ServeOptions& options, remote::Valkey* valkey, size_t tenants) {
  const std::optional<std::string> own_template = read_template(options.chat_template);
  LoadedModel loaded{.model = std::make_unique<Model>(options.model.locate(), own_template),
                     .template_time = options.template_time};
  const Model& model = *loaded.model;
  const disk::Claim pages = claim_disk(options);
  ChosenEngine chosen = start_engine(options, model, pages);
  warn_of_idle_flags(options.engine, chosen.engine->info());
  Budget budget = Budget::plan(chosen.engine->info(), usable_memory(), options.engine.cache_bytes,
                               options.engine.context, options.engine.cache_vram_bytes);
  budget.draft_tokens = options.engine.draft_tokens;
  budget.max_queue = options.most_waiting;
  const bool reuses = chosen.restores && !options.no_prefix_cache;
  const EngineInfo& engine = chosen.engine->info();
  const std::optional<disk::Settings> disk =
      reuses ? plan_disk(options, model, engine, pages.budget) : std::nullopt;
  loaded.pin_pages = budget.pin_pages(engine.page, options.pin_bytes, tenants);
  spdlog::info("model: {}", model.file.path().string());
  log_budget(chosen, budget, reuses, options.model.cache_folder());
  if (disk)
    spdlog::info("disk: up to {} in {}", format_size(disk->budget), disk->cache_folder.string());
  RemoteSettings remote;
  if (valkey != nullptr) {
    remote = {valkey, kv_fingerprint_of(options, model, engine)};
    spdlog::info("remote: {}, shared with workers whose pages are of kind {}", valkey->address(),
                 sha256_hex(remote.kv_fingerprint).substr(0, 8));
  }

  loaded.name = options.served_name.empty() ? served_name(options.model.name) : options.served_name;
  loaded.defaults = read_defaults(options.defaults, model.sampling);
  loaded.engine = std::move(chosen.engine);
  loaded.runtime = std::make_unique<Runtime>(*loaded.engine, budget, reuses, disk, remote);
  if (options.listening.semantic_cache) {
    loaded.identity =
        fmt::format("{} {} {}", model.file.digest(options.model.cache_folder()),
                    sha256_hex(own_template.value_or("")), options.template_time.value_or(0));
    if (!options.defaults.empty()) loaded.identity += dump_json(options.defaults);
  }
  if (reuses && !options.listening.composing.skills.empty())
    loaded.skill_tokens = budget.cache_pages * engine.page.tokens / 2;
  return loaded;
}

}  // namespace

fs::path ModelOptions::cache_folder() const {
  return cache_dir.empty() ? user_cache_folder() / "reprise" : fs::path(cache_dir);
}

fs::path ModelOptions::locate() const {
  return ModelSource(name, revision).fetch(cache_folder());
}

void serve(const ServeOptions& options) {
  // First, so that a port in use or a bad flag is reported before a long download.
  const ListenOptions& listening = options.listening;
  Service service(listening);
  HttpServer& server = service.server();
  const TelemetryOptions telemetry = listening.observing();
  const std::optional<semantic::Options> semantic_cache = listening.answering();
  const auto valkey =
      options.remote.empty() ? nullptr : std::make_unique<remote::Valkey>(options.remote);

  LoadedModel loaded = load_model(options, valkey.get(), service.tenants().size());
  Services services(options.model.cache_folder(), listening.composing, telemetry, semantic_cache,
                    valkey.get(), service.tenants());
  ServedModel served(services, std::move(loaded), service.tenants());
  log_template(served);
  Eraser eraser(services, {&served});
  add_model_routes(server, served, eraser);
  add_worker_routes(server, served, options.public_load);
  if (!options.allow_bare_router) server.screen_with(refuse_bare_router);
  service.run(fmt::format("serving {} at {}/v1", served.name, server.url()),
              [&] { served.runtime.stop(); });
}

}  // namespace reprise
