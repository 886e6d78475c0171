#pragma once

#include <string>

#include "base/json.h"

namespace reprise {

/// What a `$ref` leads to within the schema `root`, or null.
inline const Json* find_reference(const Json& root, const std::string& path) {
  if (!path.starts_with('#')) return nullptr;
  try {
    return &root.at(Json::json_pointer(path.substr(1)));
  } catch (const Json::exception&) {
    return nullptr;
  }
}

}  // namespace reprise
