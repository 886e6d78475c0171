// Recognises the values that change by themselves.
#pragma once

#include <cstddef>
#include <string_view>

namespace reprise {

/// Whether the word at byte `at`, or the one that ends there, is part of a date or a time.
bool is_time_at(std::string_view text, size_t at);

/// The same for an id: it looks random, or its label says so.
bool is_identifier_at(std::string_view text, size_t at);

}  // namespace reprise
