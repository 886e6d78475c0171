// The `HF_*` variables, read as huggingface_hub reads them.
#pragma once

#include <filesystem>
#include <string>

namespace reprise {

struct HubSettings {
  std::string endpoint;
  std::filesystem::path cache;
  std::string token;
  /// The user has said not to send one, so `token` is empty.
  bool withholds_token = false;
  bool offline = false;
  long stall_seconds = 0;

  static HubSettings from_environment();
};

/// Whether a variable is set to 1, on, yes or true.
bool hub_flag(const char* name);

}  // namespace reprise
