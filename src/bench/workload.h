// Generated text that reads like an agent's prompt. The same arguments give the same bytes.
#pragma once

#include <cstddef>
#include <string>

namespace reprise::bench {

/// A Skill of numbered rules. Skills of different editions differ from their first line on.
std::string skill_text(const std::string& edition, size_t rules);

/// A retrieved document of about 90 tokens, which opens with its number.
std::string document_text(size_t number);

std::string task_text(size_t number);
std::string answer_text(size_t number);

}  // namespace reprise::bench
