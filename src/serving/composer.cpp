#include "serving/composer.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <exception>
#include <utility>

#include "base/digest.h"

namespace reprise {

Composer::Composer(store::Store& store, ComposerOptions options)
    : options_(std::move(options)), folder_(options_.skills), stored_(store) {
  settings();
}

compose::Settings Composer::settings() {
  const std::scoped_lock lock(mutex_);
  const std::shared_ptr<const compose::SkillSet> set = folder_.current();
  if (std::exchange(logged_, set) != set) {
    Json all = Json::array({options_.stabilize, options_.compact_at});
    for (const auto& [name, skill] : set->skills)
      all.push_back(Json::array({name, skill.description, skill.body}));
    digest_ = sha256_hex(dump_json(all));
    for (const compose::BrokenSkill& broken : set->broken)
      spdlog::warn("skills: one is left out: {}", broken.what());
    if (!options_.skills.empty())
      spdlog::info("skills: {} in {}", set->skills.size(), options_.skills);
  }
  return {set, options_.stabilize, options_.compact_at};
}

compose::Embed Composer::embed_for(const std::string& tenant,
                                   const std::string& cache_namespace) const {
  if (embedder_ == nullptr) return nullptr;
  return [embedder = embedder_, tenant, cache_namespace](std::vector<std::string> texts) {
    const EncodeRequest request{.texts = {texts.begin(), texts.end()}, .truncates = true};
    return embedder->run(request, {tenant, cache_namespace}).values;
  };
}

std::string Composer::digest() {
  settings();
  const std::scoped_lock lock(mutex_);
  return digest_;
}

template <class Work>
auto Composer::with_store(Work work) {
  try {
    return work(stored_);
  } catch (const std::exception& error) {
    if (!warned_.exchange(true))
      spdlog::warn("turns: they are kept in memory, because {}", error.what());
    return work(spare_);
  }
}

compose::Memory Composer::memory(const std::string& tenant, const std::string& cache_namespace,
                                 std::optional<Owner> holder) {
  const auto key_of = [shelf = store::Shelf::of(store::Kind::kTurn, tenant),
                       cache_namespace](const std::string& key) {
    return store::Key{shelf, sha256_hex(cache_namespace + key)};
  };
  return {[this, key_of, holder](const std::string& key) {
            const auto use = [&](store::Store& store) { return store.use(key_of(key), holder); };
            if (std::optional<Json> value = with_store(use)) return value;
            return warned_ ? use(spare_) : std::nullopt;
          },
          [this, key_of, holder](const std::string& key, const Json& value) {
            with_store([&](store::Store& store) {
              store.add_held(key_of(key), value, holder.value_or(Owner::kListed));
            });
          },
          [this, key_of](std::span<const std::string> keys) {
            std::vector<store::Key> names(keys.size());
            std::ranges::transform(keys, names.begin(), key_of);
            with_store([&](store::Store& store) { store.prefetch(names); });
          }};
}

}  // namespace reprise
