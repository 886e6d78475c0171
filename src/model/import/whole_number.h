#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <string_view>

#include "base/error.h"
#include "base/json.h"
#include "base/text.h"

namespace reprise {

/// Throws Error, with `name`, unless `value` is a whole number from 0 to `most`. The JSON library
/// would convert any number.
inline size_t whole_number(const Json& value, std::string_view name, size_t most = INT32_MAX) {
  const double number = value.is_number() ? value.get<double>() : -1;
  if (number < 0 || number > static_cast<double>(most) || number != std::floor(number))
    throw Error("{} must be a whole number from 0 to {}, and is {}", name, most,
                excerpt(dump_json(value)));
  return static_cast<size_t>(number);
}

/// The same for a member, or `fallback` where that is missing or null.
inline size_t whole_member(const Json& object, std::string_view key, size_t fallback) {
  const Json& value = member(object, key);
  return value.is_null() ? fallback : whole_number(value, key);
}

}  // namespace reprise
