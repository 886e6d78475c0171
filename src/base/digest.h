// Digests and random ids, in hexadecimal.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

namespace reprise {

std::string sha256_hex(std::string_view bytes);

uint64_t random_bits();

std::string random_hex(size_t digits);

}  // namespace reprise
