#include "insight/history_format.h"

#include <cstring>
#include <unordered_map>
#include <utility>

namespace reprise::insight {

Json encode_history(const History& history) {
  Json pieces = Json::array();
  Json branches = Json::array();
  std::unordered_map<const Piece*, size_t> places;
  history.for_each([&](const Branch& branch) {
    if (!is_listed(branch.owner)) return;
    Json slots = Json::array();
    for (const Slot& slot : branch.slots) {
      const auto [place, is_new] = places.try_emplace(slot.piece.get(), pieces.size());
      if (is_new) pieces.push_back({slot->kind, slot->role, slot->name, slot->text, branch.scope});
      for (const size_t value : {place->second, size_t{slot.owner}, size_t{slot.call}})
        slots.push_back(value);
    }
    Json steps = Json::array();
    for (const auto& [id, size, tokens] : branch.steps) steps.push_back({id, size, tokens});
    const auto* bytes = reinterpret_cast<const uint8_t*>(branch.tokens.data());
    branches.push_back(
        {{"scope", branch.scope},
         {"root", branch.root},
         {"conversation", branch.conversation},
         {"owner", branch.owner},
         {"steps", std::move(steps)},
         {"slots", std::move(slots)},
         {"settings", branch.settings},
         {"tokens", Json::binary({bytes, bytes + (branch.tokens.size() * sizeof(Token))})},
         {"ended_ms", branch.ended_ms},
         {"marked_seconds", branch.marked_seconds},
         {"missed_at", branch.missed_at},
         {"misses", branch.misses}});
  });
  return {{"pieces", std::move(pieces)}, {"branches", std::move(branches)}};
}

void decode_history(const Json& saved, History& history) {
  std::vector<std::shared_ptr<const Piece>> pieces;
  for (const Json& piece : saved.at("pieces")) {
    pieces.push_back(history.pool().intern(piece.at(0), piece.at(1), string_in(piece.at(2)),
                                           string_in(piece.at(3)), piece.at(4)));
  }
  std::vector<Branch> branches;
  for (const Json& fields : saved.at("branches")) {
    Branch& branch = branches.emplace_back(Branch{.scope = fields.at("scope"),
                                                  .root = fields.at("root"),
                                                  .conversation = fields.at("conversation"),
                                                  .owner = fields.at("owner"),
                                                  .ended_ms = fields.at("ended_ms"),
                                                  .marked_seconds = fields.at("marked_seconds"),
                                                  .missed_at = fields.at("missed_at"),
                                                  .misses = fields.at("misses")});
    branch.settings = fields.at("settings");
    for (const Json& step : fields.at("steps"))
      branch.steps.push_back({step.at(0), step.at(1), step.at(2)});
    const Json& slots = fields.at("slots");
    for (size_t at = 0; at < slots.size(); at += 3)
      branch.slots.push_back({pieces.at(slots.at(at)), slots.at(at + 1), slots.at(at + 2)});
    const auto& bytes = fields.at("tokens").get_binary();
    branch.tokens.resize(bytes.size() / sizeof(Token));
    if (!branch.tokens.empty())
      std::memcpy(branch.tokens.data(), bytes.data(), branch.tokens.size() * sizeof(Token));
  }
  for (Branch& branch : branches) history.add(std::move(branch));
}

}  // namespace reprise::insight
