#include "compose/skill_snapshot.h"

#include <algorithm>
#include <utility>

#include "base/digest.h"

namespace reprise::compose {
namespace {

Json catalog_of(const SkillSet& set) {
  Json catalog = Json::array();
  for (const auto& [name, skill] : set.skills)
    catalog.push_back(Json::array({name, skill.description}));
  return catalog;
}

std::string content_key(const Json& content) {
  return "skills " + sha256_hex(dump_json(content));
}

std::string save_content(const Memory& memory, const Json& content) {
  std::string key = content_key(content);
  if (!memory.find(key)) memory.add(key, {{"content", content}});
  return key;
}

bool agrees(const Json& snapshot, const SkillSet& set) {
  return snapshot.at("catalog") == content_key(catalog_of(set)) &&
         std::ranges::all_of(snapshot.at("bodies"), [&](const Json& entry) {
           return entry.at(1) == content_key(set.skills.at(entry.at(0)).body);
         });
}

}  // namespace

Json save_skills(const Memory& memory, const SkillSet& set, std::span<const std::string> shown) {
  Json bodies = Json::array();
  for (const std::string& name : shown)
    bodies.push_back(Json::array({name, save_content(memory, set.skills.at(name).body)}));
  return {{"catalog", save_content(memory, catalog_of(set))}, {"bodies", std::move(bodies)}};
}

std::shared_ptr<const SkillSet> restore_skills(const Memory& memory, const Json& snapshot,
                                               std::shared_ptr<const SkillSet> current) {
  if (agrees(snapshot, *current)) return current;
  const std::optional<Json> catalog = memory.find(snapshot.at("catalog"));
  if (!catalog) return current;
  auto set = std::make_shared<SkillSet>();
  for (const Json& entry : catalog->at("content")) {
    const std::string name = entry.at(0);
    const Skill* today = current->find(name);
    Skill& skill = set->skills[name] = today != nullptr ? *today : Skill{.name = name};
    skill.description = entry.at(1);
  }
  for (const Json& entry : snapshot.at("bodies")) {
    const std::optional<Json> body = memory.find(entry.at(1));
    if (!body) return current;
    set->skills.at(entry.at(0)).body = body->at("content");
  }
  return set;
}

}  // namespace reprise::compose
