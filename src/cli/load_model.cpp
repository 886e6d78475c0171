#include "cli/load_model.h"

#include <spdlog/spdlog.h>

#include <functional>
#include <sstream>

#include "base/error.h"
#include "base/files.h"
#include "base/size.h"
#include "base/text.h"
#include "engine/choice.h"
#include "protocol/settings.h"
#include "serving/image_fetcher.h"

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

// A tower that the user has not named only costs the images if it cannot be used.
void lose_vision(const ServeOptions& options, const std::string& cause) {
  if (!options.vision.projector.empty()) throw Error("--mmproj cannot be used: {}", cause);
  spdlog::warn("images are not read: {}", cause);
}

// It comes before the engine, which takes what is left of a GPU.
std::unique_ptr<VisionTower> load_tower(const ServeOptions& options, const fs::path& projector,
                                        const Model& model) try {
  const bool may_use_gpu = options.engine_name != "native" && options.engine.gpu_layers != 0U;
  auto tower = std::make_unique<VisionTower>(
      GgufFile(projector), model.file,
      VisionTower::Options{options.engine.threads, may_use_gpu, options.vision.min_tokens,
                           options.vision.max_tokens});
  tower->longest_uncut();  // This fails if the tower is another model's.
  return tower;
} catch (const Error& error) {
  lose_vision(options, error.what());
  return nullptr;
}

void add_vision(const ServeOptions& options, const fs::path& projector,
                std::unique_ptr<VisionTower> tower, LoadedModel& loaded) {
  if (tower->needs_any_image() && !loaded.engine->info().takes_any_image) {
    return lose_vision(options,
                       "the llama engine cannot cache this model's images; try --engine native");
  }
  spdlog::info("vision: {}, of {} on {}", projector.string(), format_size(tower->weight_bytes()),
               tower->device());
  loaded.host_bytes += tower->weight_bytes() + ImageEncoder::kCacheBytes;
  loaded.defaults.images.are_read = true;
  if (!options.vision.hosts.empty())
    loaded.defaults.images.fetch = std::bind_front(fetch_image, options.vision.hosts);
  std::string identity =
      GgufFile(projector).digest(options.model.cache_folder()) + tower->fingerprint();
  if (!loaded.identity.empty()) loaded.identity += identity;
  loaded.images =
      std::make_unique<ImageEncoder>(std::move(tower), std::move(identity), *loaded.runtime);
}

ChosenEngine start_engine(const ServeOptions& options, const GgufFile& file, disk::Claim pages,
                          const VisionTower* tower) {
  const fs::path folder = options.model.cache_folder();
  EngineOptions engine = options.engine;
  engine.draft_head = options.draft_model.empty();
  if (tower != nullptr) engine.longest_uncut = tower->longest_uncut();
  engine.weight_files = {.cache_folder = folder,
                         .budget = options.weight_file_bytes,
                         .reserved_bytes = pages.unfilled,
                         .model = served_name(options.model.name)};
  return choose_engine(file, options.engine_name, engine, folder);
}

// Models of one family differ in a few control tokens, and in the padding at the end.
void check_draft_vocabulary(const GgufFile& draft, const GgufFile& model) {
  const auto drafted = draft.texts("tokenizer.ggml.tokens");
  const auto served = model.texts("tokenizer.ggml.tokens");
  size_t shared = 0;
  for (size_t i = 0; i < std::min(drafted.size(), served.size()); ++i)
    shared += drafted[i] == served[i] ? 1 : 0;
  if (10 * shared < 9 * served.size()) {
    throw Error("--draft-model has only {} of the model's {} tokens; choose one of the same family",
                shared, served.size());
  }
}

// It comes before the engine, which takes what is left of a GPU. Returns its bytes of main memory.
size_t add_draft_model(ServeOptions options, const fs::path& path, disk::Claim pages,
                       LoadedModel& loaded) {
  if (options.engine.draft_tokens == 0) throw Error("--draft-model needs --draft-tokens above 0");
  loaded.draft_file = std::make_unique<const GgufFile>(path);
  check_draft_vocabulary(*loaded.draft_file, loaded.model->file);
  options.model.name = options.draft_model;
  options.engine.context.reset();
  ChosenEngine chosen = start_engine(options, *loaded.draft_file, pages, nullptr);
  const EngineInfo& engine = chosen.engine->info();
  if (!engine.verifies_drafts)
    throw Error("--draft-model cannot run on the llama engine, which is in use because {}",
                chosen.reason);
  loaded.draft_model = std::make_unique<draft::DraftModel>(std::move(chosen.engine));
  const size_t page_bytes = loaded.draft_model->page_bytes();
  spdlog::info("drafts: {}, of {} with its pages", path.string(),
               format_size(engine.weight_bytes + page_bytes));
  return engine.host_bytes + (engine.device_bytes ? 0 : page_bytes);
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

LoadedModel load_model(const ServeOptions& options, const ChatFiles& files, remote::Valkey* valkey,
                       size_t tenants) {
  const std::optional<std::string> own_template = read_template(options.chat_template);
  LoadedModel loaded{.model = std::make_unique<Model>(files.model, own_template),
                     .template_time = options.template_time};
  const Model& model = *loaded.model;
  const disk::Claim pages = claim_disk(options);
  std::unique_ptr<VisionTower> tower =
      files.projector ? load_tower(options, *files.projector, model) : nullptr;
  const size_t draft_bytes =
      files.draft ? add_draft_model(options, *files.draft, pages, loaded) : 0;
  ChosenEngine chosen = start_engine(options, model.file, pages, tower.get());
  if (files.draft && !chosen.engine->info().verifies_drafts)
    throw Error("--draft-model cannot serve the llama engine, which is in use because {}",
                chosen.reason);
  warn_of_idle_flags(options.engine, chosen.engine->info());
  const size_t tower_bytes = tower && tower->device() == "CPU" ? tower->weight_bytes() : 0;
  const size_t model_bytes = chosen.engine->info().host_bytes;
  size_t left = options.engine.memory - std::min(options.engine.memory, model_bytes);
  const auto set_aside = [&](const char* part, size_t bytes, const char* advice) {
    if (bytes > left) {
      throw Error("the model takes {} and its {} {}, of {}; raise --memory, or {}",
                  format_size(model_bytes), part, format_size(bytes),
                  format_size(options.engine.memory), advice);
    }
    left -= bytes;
  };
  set_aside("vision tower", tower_bytes, "use --no-mmproj");
  set_aside("draft model", draft_bytes, "leave out --draft-model");
  Budget budget = Budget::plan(
      chosen.engine->info(), options.engine.memory - tower_bytes - draft_bytes,
      options.engine.cache_bytes, options.engine.context, options.engine.cache_vram_bytes);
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
  if (disk) loaded.history.emplace(disk->cache_folder, disk->model, disk->kv_fingerprint);
  RemoteSettings remote;
  if (valkey != nullptr) {
    remote = {valkey, kv_fingerprint_of(options, model, engine)};
    spdlog::info("remote: {}, shared with workers whose pages are of kind {}", valkey->address(),
                 sha256_hex(remote.kv_fingerprint).substr(0, 8));
  }

  loaded.host_bytes =
      engine.host_bytes + draft_bytes +
      (engine.page.bytes * (engine.device_bytes ? budget.host_pages : budget.cache_pages));
  loaded.defaults = read_defaults(options.defaults, model.sampling);
  loaded.engine = std::move(chosen.engine);
  loaded.runtime = std::make_unique<Runtime>(*loaded.engine, budget, reuses, disk, remote,
                                             loaded.draft_model.get());
  if (options.listening.semantic_cache) {
    loaded.identity =
        fmt::format("{} {} {}", model.file.digest(options.model.cache_folder()),
                    sha256_hex(own_template.value_or("")), options.template_time.value_or(0));
    if (!options.defaults.empty()) loaded.identity += dump_json(options.defaults);
  }
  if (tower) add_vision(options, *files.projector, std::move(tower), loaded);
  if (reuses && !options.listening.composing.skills.empty())
    loaded.skill_tokens = budget.cache_pages * engine.page.tokens / 2;
  return loaded;
}

}  // namespace

ModelArgument ModelArgument::parse(const std::string& text) {
  const size_t equals =
      fs::exists(text) || fs::exists(text.substr(0, text.rfind(':'))) ? text.npos : text.find('=');
  ModelArgument argument{equals == text.npos ? text : text.substr(equals + 1)};
  std::istringstream aliases(equals == text.npos ? "" : text.substr(0, equals));
  for (std::string alias; std::getline(aliases, alias, ',');) {
    if (!alias.empty()) argument.names.push_back(alias);
  }
  if (argument.names.empty()) argument.names.push_back(served_name(argument.source));
  return argument;
}

ResidentModel load_chat_model(const ServeOptions& options, const ModelArgument& argument,
                              const ChatFiles& files, Services& services, remote::Valkey* valkey,
                              const std::vector<std::string>& tenants) {
  LoadedModel loaded = load_model(options, files, valkey, tenants.size());
  loaded.name = argument.names.front();
  const size_t bytes = loaded.host_bytes;
  auto served = std::make_unique<ServedModel>(services, std::move(loaded), tenants);
  log_template(*served);
  return {.chat = std::move(served), .bytes = bytes};
}

ResidentModel load_embedding_decoder(const ServeOptions& options, const ModelArgument& argument,
                                     const fs::path& path, size_t context) {
  auto model = std::make_unique<const Model>(path);
  ChosenEngine chosen = start_engine(options, model->file, claim_disk(options), nullptr);
  const EngineInfo& engine = chosen.engine->info();
  const size_t pool_bytes = engine.pages_to_reach(context) * engine.page.bytes;
  spdlog::info("model: {}", path.string());
  spdlog::info("engine: {}, because {}", engine.description, chosen.reason);
  spdlog::info("context: {} tokens a text, in {}", context, format_size(pool_bytes));
  const size_t bytes =
      engine.host_bytes + (engine.device_bytes ? 0 : pool_bytes) + ServedEncoder::kCacheBytes;
  return {.encoder = std::make_unique<ServedEncoder>(
              argument.names.front(),
              make_last_token_model(std::move(model), std::move(chosen.engine), context)),
          .bytes = bytes};
}

}  // namespace reprise
