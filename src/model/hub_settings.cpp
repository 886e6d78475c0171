#include "model/hub_settings.h"

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <optional>

#include "base/machine.h"
#include "base/text.h"

namespace reprise {
namespace {

namespace fs = std::filesystem;

std::optional<fs::path> path_variable(const char* name) {
  const std::optional<std::string> value = environment(name);
  if (value && value->starts_with("~/")) return environment("HOME").value_or("") + value->substr(1);
  return value;
}

fs::path hub_home() {
  const std::optional<fs::path> home = path_variable("HF_HOME");
  return home ? *home : user_cache_folder() / "huggingface";
}

}  // namespace

HubSettings HubSettings::from_environment() {
  HubSettings settings;
  settings.endpoint = environment("HF_ENDPOINT").value_or("https://huggingface.co");
  while (settings.endpoint.ends_with('/')) settings.endpoint.pop_back();
  settings.cache = path_variable("HF_HUB_CACHE").value_or(hub_home() / "hub");
  settings.token = trim(environment("HF_TOKEN").value_or(""));
  if (settings.token.empty()) {
    std::ifstream(path_variable("HF_TOKEN_PATH").value_or(hub_home() / "token")) >> settings.token;
  }
  settings.offline = hub_flag("HF_HUB_OFFLINE");
  const std::string timeout = environment("HF_HUB_DOWNLOAD_TIMEOUT").value_or("10");
  settings.stall_seconds = std::max(std::strtol(timeout.c_str(), nullptr, 10), 1L);
  return settings;
}

bool hub_flag(const char* name) {
  const std::string value = lowercase(environment(name).value_or(""));
  return value == "1" || value == "on" || value == "yes" || value == "true";
}

}  // namespace reprise
