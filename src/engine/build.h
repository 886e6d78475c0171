#pragma once

#include <string_view>

namespace reprise {

/// A digest of the engines' source and of their compiler.
std::string_view engine_build();

}  // namespace reprise
