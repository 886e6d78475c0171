#include "base/digest.h"

#include <fmt/ranges.h>
#include <openssl/sha.h>

#include <array>
#include <random>

namespace reprise {

std::string sha256_hex(std::string_view bytes) {
  std::array<uint8_t, SHA256_DIGEST_LENGTH> digest{};
  SHA256(reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size(), digest.data());
  return fmt::format("{:02x}", fmt::join(digest, ""));
}

uint64_t random_bits() {
  thread_local std::random_device device;
  return std::uniform_int_distribution<uint64_t>()(device);
}

std::string random_hex(size_t digits) {
  std::string hex;
  while (hex.size() < digits) hex += fmt::format("{:016x}", random_bits());
  return hex.substr(0, digits);
}

}  // namespace reprise
