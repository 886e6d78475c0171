#include "server/composer.h"

#include <spdlog/spdlog.h>

#include <exception>
#include <utility>

#include "base/clock.h"
#include "base/digest.h"

namespace reprise {

Composer::Composer(const std::filesystem::path& cache_folder, ComposerOptions options,
                   SharedState shared)
    : options_(std::move(options)),
      shared_(std::move(shared)),
      folder_(options_.skills),
      stored_(cache_folder, unix_seconds),
      spare_("", unix_seconds, size_t{16} << 20U) {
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

compose::Memory Composer::memory(const std::string& tenant, const std::string& space) {
  return {
      [this, tenant, space](const std::string& key) {
        const std::string name = sha256_hex(space + key);
        if (auto value = with_store([&](TurnStore& store) { return store.find(tenant, name); }))
          return value;
        return warned_ ? spare_.find(tenant, name) : std::nullopt;
      },
      [this, tenant, space](const std::string& key, const Json& value) {
        with_store([&](TurnStore& store) { store.add(tenant, sha256_hex(space + key), value); });
        shared_.put({"turn", tenant}, sha256_hex(space + key), value, TurnStore::kLifetime,
                    SharedState::Put::kIfNew);
      },
      [this, tenant, space](std::span<const std::string> keys) {
        if (!shared_.is_up()) return;
        std::vector<std::string> names;
        for (const std::string& key : keys) names.push_back(sha256_hex(space + key));
        fetch(tenant, names);
      }};
}

// Copies what other workers have stored.
void Composer::fetch(const std::string& tenant, const std::vector<std::string>& names) {
  const auto values = shared_.renew({"turn", tenant}, names, TurnStore::kLifetime);
  for (size_t i = 0; i < names.size(); ++i) {
    if (!values[i]) continue;
    with_store([&](TurnStore& store) {
      if (!store.find(tenant, names[i])) store.add(tenant, names[i], *values[i]);
    });
  }
}

}  // namespace reprise
