// The Skills as a conversation has seen them, for one whose earlier prompt must not change.
#pragma once

#include <span>
#include <string>

#include "compose/memory.h"
#include "compose/skill_folder.h"

namespace reprise::compose {

/// Stores the names and descriptions of all Skills, and the bodies of those `shown`, each text
/// once. Returns a small value that refers to them.
Json save_skills(const Memory& memory, const SkillSet& set, std::span<const std::string> shown);

/// Returns `current` if it agrees with the snapshot, or if the memory has lost that, and else the
/// Skills that were listed then. A Skill that was not shown has today's body, and one that has been
/// removed since has no `file`.
std::shared_ptr<const SkillSet> restore_skills(const Memory& memory, const Json& snapshot,
                                               std::shared_ptr<const SkillSet> current);

}  // namespace reprise::compose
