#include "cli/serve.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <set>

#include "base/error.h"
#include "base/machine.h"
#include "base/text.h"
#include "cli/load_model.h"
#include "engine/choice.h"
#include "http/router_guard.h"
#include "model/source.h"
#include "routes/routes.h"
#include "routes/worker_routes.h"

namespace reprise {
namespace {

namespace fs = std::filesystem;

// A name alone is llama-server's spelling, which renames the model.
void add_alias(const std::string& alias, std::vector<ModelArgument>& models) {
  const size_t equals = alias.find('=');
  if (equals == std::string::npos && models.size() == 1) {
    models.front().names = {alias};
    return;
  }
  const std::string target = equals == std::string::npos ? "" : alias.substr(equals + 1);
  const auto model = std::ranges::find_if(models, [&](const ModelArgument& each) {
    return each.source == target || std::ranges::count(each.names, target) > 0;
  });
  if (model == models.end() || equals == 0)
    throw Error("--alias {} must be NAME=MODEL, with one of the models that are served", alias);
  model->names.push_back(alias.substr(0, equals));
}

std::vector<ModelArgument> read_models(const ServeOptions& options) {
  std::vector<ModelArgument> models;
  std::ranges::transform(options.models, std::back_inserter(models), ModelArgument::parse);
  if (!options.served_name.empty()) models.front().names = {options.served_name};
  for (const std::string& alias : options.aliases) add_alias(alias, models);
  std::set<std::string> taken;
  for (const ModelArgument& model : models) {
    for (const std::string& name : model.names) {
      if (!taken.insert(name).second)
        throw Error("two models are called {}; name them, as in small=MODEL", name);
    }
  }
  for (const auto& [flag, value, advice] :
       {std::tuple{"--served-model-name", options.served_name, "write NAME=MODEL"},
        {"--revision", options.model.revision, "write MODEL@REVISION"},
        {"--chat-template", options.chat_template, "serve that model by itself"},
        {"--draft-model", options.draft_model, "serve that model by itself"},
        {"--mmproj", options.vision.projector,
         "put the tower in its model's folder, as mmproj-MODEL.gguf"}}) {
    if (models.size() > 1 && !value.empty())
      throw Error("{} is for one model, and there are {}; {}", flag, models.size(), advice);
  }
  return models;
}

// A model that has been downloaded and imported.
struct ModelFile {
  ModelFile(const ModelArgument& argument, const ServeOptions& options) {
    const ModelSource source(argument.source, options.model.revision);
    is_encoder = source.is_encoder();
    const fs::path folder = options.model.cache_folder();
    path = is_encoder ? source.fetch_encoder(folder) : source.fetch(folder);
    if (is_encoder) {
      pooling = source.pooling();
    } else if (!options.vision.projector.empty()) {
      projector = options.vision.projector;
    } else if (!options.vision.is_off) {
      projector = source.fetch_projector(folder);
    }
    if (!options.draft_model.empty()) draft = ModelSource(options.draft_model, "").fetch(folder);
  }

  size_t bytes() const { return fs::file_size(path) + (projector ? fs::file_size(*projector) : 0); }

  fs::path path;
  std::optional<fs::path> projector, draft;
  bool is_encoder = false;
  Json pooling;
};

// Downloads and checks the models of a server, and shares its memory out among them.
class ModelFinder {
 public:
  ModelFinder(const ServeOptions& options, remote::Valkey* valkey, std::vector<std::string> tenants)
      : options_(options),
        valkey_(valkey),
        tenants_(std::move(tenants)),
        arguments_(read_models(options)) {
    for (const ModelArgument& argument : arguments_) {
      try {
        files_.emplace_back(std::in_place, argument, options);
      } catch (const Error& error) {
        if (!has_several()) throw;
        spdlog::warn("{} cannot be loaded: {}", argument.names.front(), error.what());
        files_.emplace_back();
      }
    }
    options_.engine.memory = options.memory.value_or(usable_memory());
    if (has_several()) share_memory();
  }

  ModelRegistry::Limits limits() const { return limits_; }
  bool has_vision() const {
    return std::ranges::any_of(files_, [](const auto& file) { return file && file->projector; });
  }

  // Loads the first model that can be. This, and `services`, must outlive `models`.
  void fill(ModelRegistry& models, Services& services) {
    for (size_t index = 0; index < arguments_.size(); ++index) {
      std::optional<FoundModel> found;
      try {
        if (files_[index]) found = find(index, services);
      } catch (const Error& error) {
        if (!has_several()) throw;
        spdlog::warn("{} cannot be loaded: {}", arguments_[index].names.front(), error.what());
      }
      models.add(arguments_[index].names, found,
                 [this, index, &services] { return find(index, services); });
    }
    search_with_an_embedder(models, services);
    for (const ModelRegistry::Listing& model : models.list()) {
      try {
        if (!model.kind) continue;
        models.acquire(model.names.front(), *model.kind, [] { return false; });
        return;
      } catch (const Error& error) {
        if (!has_several()) throw;
        spdlog::warn("{}", error.what());
      }
    }
    throw Error("none of the models can be loaded");
  }

 private:
  bool has_several() const { return arguments_.size() > 1; }

  // A request that searches holds its chat model, and so could not wait for room. So the embedder
  // stays loaded, if it is small.
  void search_with_an_embedder(ModelRegistry& models, Services& services) {
    const std::vector<ModelRegistry::Listing> all = models.list();
    if (std::ranges::count(all, ModelKind::kChat, &ModelRegistry::Listing::kind) == 0) return;
    for (size_t index = 0; index < all.size(); ++index) {
      if (all[index].kind != ModelKind::kEmbedder || files_[index]->bytes() > limits_.bytes / 8)
        continue;
      const std::string& name = all[index].names.front();
      try {
        services.composer.search_with(*models.pin(name, ModelKind::kEmbedder).encoder);
        return spdlog::info("tools: deferred ones are found with {} too", name);
      } catch (const Error& error) {
        spdlog::warn("{}", error.what());
      }
    }
  }

  // The cache is divided among as many chat models as can be loaded at once. On a GPU, each takes
  // all that is free.
  void share_memory() {
    constexpr size_t kHeadroom = size_t{1} << 30U;
    const size_t memory =
        options_.memory.value_or(usable_memory() - std::min(kHeadroom, usable_memory() / 4));
    const bool is_on_gpu = may_use_gpu(options_.engine_name, options_.engine);
    limits_ = {memory, options_.most_loaded.value_or(is_on_gpu ? 1 : SIZE_MAX)};
    is_cache_chosen_ = options_.engine.cache_bytes.has_value();
    const size_t cache = options_.engine.cache_bytes.value_or(memory / 4);
    std::vector<size_t> sizes;
    for (const std::optional<ModelFile>& file : files_) {
      if (!file || !file->is_encoder) sizes.push_back(file ? file->bytes() : 0);
    }
    std::ranges::sort(sizes);
    size_t together = 0;
    for (size_t bytes = cache; together < sizes.size() && (bytes += sizes[together]) <= memory;)
      ++together;
    options_.engine.cache_bytes = cache / std::clamp<size_t>(together, 1, limits_.chat_models);
  }

  FoundModel find(size_t index, Services& services) {
    const ModelArgument& argument = arguments_[index];
    std::optional<ModelFile>& known = files_[index];
    if (!known || !fs::exists(known->path)) known = ModelFile(argument, options_);
    const ModelFile file = *known;
    const GgufFile gguf(file.path);
    size_t bytes = 0;
    for (const std::string& name : gguf.tensor_names()) bytes += gguf.tensor(name)->bytes();
    if (file.is_encoder) {
      bytes += ServedEncoder::kCacheBytes;
      return {gguf.texts("bert.labels").empty() ? ModelKind::kEmbedder : ModelKind::kReranker,
              Encoder::kMaxTokens, bytes, [=, threads = options_.engine.threads] {
                spdlog::info("model: {}", file.path.string());
                return ResidentModel{
                    .encoder = std::make_unique<ServedEncoder>(
                        argument.names.front(), make_bert(file.path, file.pooling, threads)),
                    .bytes = bytes};
              }};
    }
    const std::string architecture = gguf.text("general.architecture").value_or("");
    if (contains_any(architecture, {"bert"}))
      throw Error("{} is an encoder in GGUF; give its repository or folder with safetensors",
                  argument.source);
    if (file.projector) bytes += fs::file_size(*file.projector) + ImageEncoder::kCacheBytes;
    ServeOptions own = options_;
    own.model.name = argument.source;
    auto context = static_cast<size_t>(
        std::clamp(gguf.number(architecture + ".context_length").value_or(0), 0.0, 1e9));
    if (std::optional<size_t>& asked = own.engine.context; asked && has_several() && context > 0)
      asked = context = std::min(*asked, context);
    if (embeds_last_token(gguf)) {
      constexpr size_t kUsualContext = 8192;
      context = std::min(own.engine.context.value_or(kUsualContext), context);
      // A chat model takes all of a GPU.
      if (has_several() && own.engine_name == "auto") own.engine_name = "native";
      return {ModelKind::kEmbedder, context, bytes + ServedEncoder::kCacheBytes,
              [=] { return load_embedding_decoder(own, argument, file.path, context); }};
    }
    // A model that has no room for its share of the cache gets what it would have by itself.
    if (!is_cache_chosen_ && bytes + own.engine.cache_bytes.value_or(0) > limits_.bytes)
      own.engine.cache_bytes.reset();
    return {ModelKind::kChat, context, bytes + own.engine.cache_bytes.value_or(0),
            [=, this, &services] {
              return load_chat_model(own, argument, {file.path, file.projector, file.draft},
                                     services, valkey_, tenants_);
            }};
  }

  ServeOptions options_;
  remote::Valkey* valkey_;
  std::vector<std::string> tenants_;
  std::vector<ModelArgument> arguments_;
  std::vector<std::optional<ModelFile>> files_;  // The registry loads one model at a time.
  ModelRegistry::Limits limits_;
  bool is_cache_chosen_ = false;
};

}  // namespace

fs::path ModelOptions::cache_folder() const {
  return cache_dir.empty() ? user_cache_folder() / "reprise" : fs::path(cache_dir);
}

fs::path ModelOptions::locate() const {
  return ModelSource(name, revision).fetch(cache_folder());
}

void serve(const ServeOptions& options) {
  if (options.vision.max_tokens > 0 && options.vision.min_tokens > options.vision.max_tokens)
    throw Error("--image-min-tokens must not be above --image-max-tokens");
  // First, so that a port in use or a bad flag is reported before a long download.
  const ListenOptions& listening = options.listening;
  Service service(listening);
  HttpServer& server = service.server();
  const TelemetryOptions telemetry = listening.observing();
  const std::optional<semantic::Options> semantic_cache = listening.answering();
  const auto valkey =
      options.remote.empty() ? nullptr : std::make_unique<remote::Valkey>(options.remote);

  ModelFinder finder(options, valkey.get(), service.tenants());
  Services services(options.model.cache_folder(), listening.composing, telemetry, semantic_cache,
                    valkey.get(), service.tenants());
  ModelRegistry models(finder.limits());
  finder.fill(models, services);
  if (finder.has_vision()) server.take_bodies_of(kMaxImageBodyBytes);
  Eraser eraser(services, models);
  add_model_routes(server, services, models, eraser);
  add_worker_routes(server, services.telemetry, models, options.public_load);
  if (!options.allow_bare_router) server.screen_with(refuse_bare_router);
  service.run(fmt::format("serving {} at {}/v1", models.title(), server.url()),
              [&] { models.stop(); });
}

}  // namespace reprise
