#include "model/hub_settings.h"

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <optional>
#include <regex>

#include "base/machine.h"
#include "base/text.h"

namespace reprise {
namespace {

namespace fs = std::filesystem;

// No shell expands `~` or `$HOME` in a unit file or a container's settings, and such a path would
// then lie in the working folder.
std::optional<fs::path> path_variable(const char* name) {
  std::optional<std::string> rest = environment(name);
  if (!rest) return std::nullopt;
  if (*rest == "~" || rest->starts_with("~/")) rest->replace(0, 1, "${HOME}");
  static const std::regex variable(R"(\$(?:(\w+)|\{(\w+)\}))");
  std::string path;
  for (std::smatch match; std::regex_search(*rest, match, variable); rest = match.suffix().str()) {
    path += match.prefix().str();
    path += environment((match.str(1) + match.str(2)).c_str()).value_or(match.str());
  }
  return path + *rest;
}

fs::path hub_home() {
  const std::optional<fs::path> home = path_variable("HF_HOME");
  return home ? *home : user_cache_folder() / "huggingface";
}

std::string find_token() {
  std::string token(
      trim(environment("HF_TOKEN").value_or(environment("HUGGING_FACE_HUB_TOKEN").value_or(""))));
  if (token.empty())
    std::ifstream(path_variable("HF_TOKEN_PATH").value_or(hub_home() / "token")) >> token;
  return token;
}

}  // namespace

HubSettings HubSettings::from_environment() {
  HubSettings settings;
  settings.endpoint = environment("HF_ENDPOINT").value_or("https://huggingface.co");
  while (settings.endpoint.ends_with('/')) settings.endpoint.pop_back();
  settings.cache =
      path_variable("HF_HUB_CACHE")
          .value_or(path_variable("HUGGINGFACE_HUB_CACHE").value_or(hub_home() / "hub"));
  settings.withholds_token = hub_flag("HF_HUB_DISABLE_IMPLICIT_TOKEN");
  if (!settings.withholds_token) settings.token = find_token();
  settings.offline =
      hub_flag(environment("HF_HUB_OFFLINE") ? "HF_HUB_OFFLINE" : "TRANSFORMERS_OFFLINE");
  const std::string timeout = environment("HF_HUB_DOWNLOAD_TIMEOUT").value_or("10");
  settings.stall_seconds = std::max(std::strtol(timeout.c_str(), nullptr, 10), 1L);
  return settings;
}

bool hub_flag(const char* name) {
  const std::string value = lowercase(environment(name).value_or(""));
  return value == "1" || value == "on" || value == "yes" || value == "true";
}

}  // namespace reprise
