#pragma once

#include <optional>
#include <string>

#include "protocol/api.h"
#include "serving/composer.h"

namespace reprise {

struct ComposeOptions {
  /// A file, or "-" for the standard input.
  std::string request;
  std::optional<Api> api;
  ComposerOptions layout;
};

/// The request with its prompt laid out, and with none of our own fields. Throws Error.
Json compose_request(const ComposeOptions& options);

}  // namespace reprise
