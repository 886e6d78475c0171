#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace reprise {

/// What gzip or zlib data holds, as far as it is whole, and no further than about `most` bytes.
std::string inflated(std::string_view data, size_t most);

}  // namespace reprise
