// What a page or checkpoint is called outside RAM. A name covers all that the state depends on, so
// whatever is found under it is right.
#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string_view>
#include <vector>

#include "base/digest.h"
#include "base/tokens.h"

namespace reprise {

using Name = Sha256;

/// What an entry starts with, on disk and in Valkey.
struct EntryHeader {
  std::array<char, 4> magic{'R', 'P', 'K', 'V'};
  uint32_t format = 1;
  uint64_t payload = 0;
  Name name{};
};
static_assert(sizeof(EntryHeader) == 48 && std::endian::native == std::endian::little);

inline Name root_name(std::string_view kv_fingerprint, std::string_view cache_namespace) {
  return sha256({bytes_of("R"), sha256({bytes_of(kv_fingerprint)}), bytes_of(cache_namespace)});
}

inline Name page_name(const Name& parent, TokenSpan tokens) {
  return sha256({bytes_of("P"), parent, std::as_bytes(tokens)});
}

/// `tail` is what follows the last whole page.
inline Name checkpoint_name(const Name& parent, TokenSpan tail) {
  return sha256({bytes_of("C"), parent, std::as_bytes(tail)});
}

/// Tokens as the index and Valkey keep them.
inline Tokens tokens_in(std::string_view bytes) {
  Tokens tokens(bytes.size() / sizeof(Token));
  if (!tokens.empty()) std::memcpy(tokens.data(), bytes.data(), tokens.size() * sizeof(Token));
  return tokens;
}

/// The root's name, then that of each whole page.
inline std::vector<Name> name_chain(const Name& root, TokenSpan tokens, size_t page_tokens) {
  std::vector<Name> names{root};
  for (; tokens.size() >= page_tokens; tokens = tokens.subspan(page_tokens))
    names.push_back(page_name(names.back(), tokens.first(page_tokens)));
  return names;
}

}  // namespace reprise
