#pragma once

#include <utility>

#include "base/error.h"

namespace reprise {

/// The error for a sound model that has something which the importer lacks. `what` names that.
template <class... Args>
Error not_importable(fmt::format_string<Args...> what, Args&&... args) {
  return Error(
      "cannot import {}; serve a GGUF of the model instead: name a repository such as "
      "OWNER/NAME-GGUF:Q4_K_M, or make the file with llama.cpp's convert_hf_to_gguf.py",
      fmt::format(what, std::forward<Args>(args)...));
}

}  // namespace reprise
