// What the cache has for a prompt beyond its exact prefix.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "cache/prefix_cache.h"

namespace reprise {

/// A prompt's last tokens stand for its question. They are computed even if it was asked before.
constexpr size_t kQuestionTokens = 32;

/// The passages of a whole `prompt` from `first` on, in order. Its question is in none.
std::vector<Passage> find_sources(const PrefixCache& cache, Prefix prompt, size_t first);

/// The namespace in which to blend a whole `prompt`, or none if that gains too little.
///
/// Blended state is made for one question. So it has a namespace of its own, which serves a later
/// prompt only if that repeats or continues the whole of this one.
std::optional<std::string> blend_namespace(const PrefixCache& cache, Prefix prompt, double share);

}  // namespace reprise
