// Digests, checksums and random ids.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <span>
#include <string>
#include <string_view>

struct XXH3_state_s;

namespace reprise {

using Bytes = std::span<const std::byte>;
using Sha256 = std::array<std::byte, 32>;

inline Bytes bytes_of(std::string_view text) {
  return std::as_bytes(std::span(text));
}

/// Of the parts, joined.
Sha256 sha256(std::initializer_list<Bytes> parts);

std::string sha256_hex(std::string_view bytes);

std::string base64(Bytes bytes);
/// Empty if the text is not base64.
std::string from_base64(std::string_view text);

/// XXH3, which finds accidents at the speed of memory, and is no defence against an adversary.
uint64_t quick_hash(Bytes bytes, uint64_t seed = 0);
std::string quick_hash_128_hex(Bytes bytes);

/// `quick_hash` of bytes that come in parts.
class Checksum {
 public:
  Checksum();

  void add(Bytes bytes);
  uint64_t value() const;
  /// As `quick_hash_128_hex`.
  std::string hex_128() const;

 private:
  std::unique_ptr<XXH3_state_s, void (*)(XXH3_state_s*)> state_;
};

uint64_t random_bits();

std::string random_hex(size_t digits);

}  // namespace reprise
