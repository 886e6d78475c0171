#include "insight/provider_rules.h"

#include <algorithm>
#include <sstream>

#include "base/json.h"
#include "base/text.h"

namespace reprise::insight {
namespace {

const Json& known_providers() {
  static const Json providers = parse_json(
#include <providers.json.inc>
  );
  return providers;
}

void apply_fields(const Json& fields, ProviderRules& rules) {
  using Caches = ProviderRules::Caches;
  const auto read = [&](const char* key, auto& target) { target = member_or(fields, key, target); };
  if (const Json& caches = member(fields, "caches"); caches.is_string() && caches != "all")
    rules.caches = caches == "marked" ? Caches::kMarked : Caches::kMarkedAndEnd;
  read("minimum", rules.minimum);
  read("granularity", rules.granularity);
  read("most_markers", rules.most_markers);
  read("look_back", rules.look_back);
  read("seconds", rules.seconds);
  read("long_seconds", rules.long_seconds);
  read("write", rules.write);
  read("long_write", rules.long_write);
  read("takes_key", rules.takes_key);
  read("advice", rules.advice);
  read("usual_model", rules.usual_model);
}

}  // namespace

std::vector<std::string> provider_names() {
  std::vector<std::string> names;
  for (const auto& [name, fields] : known_providers().items()) names.push_back(name);
  return names;
}

// A key in `models` has the starts of names, with a hyphen for each dot.
ProviderRules provider_rules(const std::string& provider, std::string_view model) {
  std::string name = lowercase(model.substr(model.rfind('/') + 1));
  std::ranges::replace(name, '.', '-');
  const Json& fields = known_providers().at(provider);
  ProviderRules rules;
  apply_fields(fields, rules);
  for (const auto& [starts, own] : member(fields, "models").items()) {
    std::istringstream words(starts);
    for (std::string start; words >> start;) {
      if (name.starts_with(start)) apply_fields(own, rules);
    }
  }
  return rules;
}

}  // namespace reprise::insight
