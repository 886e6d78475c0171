#include "insight/prices.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/text.h"

namespace reprise::insight {
namespace {

constexpr std::string_view kListedPrices =
#include <prices.json.inc>
    ;

std::string plain_name(std::string_view model) {
  std::string name = lowercase(trim(model));
  std::ranges::replace(name, '.', '-');
  return name;
}

// A model's name without a host's words around it, or a date after it. Bedrock's names are like
// us.anthropic.NAME-v1:0, Vertex's like NAME@20250929, and Claude Code's like NAME[1m].
std::string family_name(std::string name) {
  name.erase(0, name.rfind('/') + 1);
  if (const size_t maker = name.find("anthropic-claude"); maker != std::string::npos) {
    name.erase(0, name.find("claude", maker));
    name.resize(std::min(name.rfind("-v"), name.size()));
  }
  name.resize(std::min(name.find_first_of("@["), name.size()));
  if (name.ends_with("-latest")) name.resize(name.rfind('-'));
  const size_t date = name.rfind("-20", name.size() - std::min<size_t>(name.size(), 9));
  const bool is_dated = date != std::string::npos && name.size() - date >= 9 &&
                        name.find_first_not_of("-0123456789", date) == std::string::npos;
  return is_dated ? name.substr(0, date) : name;
}

}  // namespace

Prices::Prices(const std::string& file) {
  read(parse_json(kListedPrices), "");
  if (!file.empty()) read(read_json_file(file), file);
}

void Prices::read(const Json& models, const std::string& file) {
  if (!models.is_object())
    throw Error("{} must be an object with a price for each model's name", file);
  for (const auto& [model, fields] : models.items()) {
    const auto number = [&](const Json& holder, const char* key, std::optional<double> usual) {
      const Json& value = member(holder, key);
      if (value.is_null() && usual) return *usual;
      if (!value.is_number() || value < 0)
        throw Error("{}: '{}' of {} must be 0 or more, in dollars a million tokens", file, key,
                    excerpt(model));
      return value.get<double>();
    };
    Price price{.input = number(fields, "input", {}), .output = number(fields, "output", {})};
    price.cache_read = number(fields, "cache_read", {});
    price.cache_write = number(fields, "cache_write", price.input);
    price.cache_write_long = number(fields, "cache_write_long", price.cache_write);
    price.long_above = number(member(fields, "long"), "above", 0);
    price.long_input = number(member(fields, "long"), "input", 1);
    price.long_output = number(member(fields, "long"), "output", 1);
    constexpr std::array<std::string_view, 7> kKeys = {
        "input", "cache_read", "cache_write", "cache_write_long", "output", "long", "source"};
    for (const auto& [key, value] : fields.items()) {
      if (std::ranges::count(kKeys, key) == 0)
        throw Error("{}: {} has the unknown key '{}'", file, excerpt(model), excerpt(key));
    }
    prices_[plain_name(model)] = price;
  }
}

std::optional<Costs> Prices::costs(std::string_view model, const Usage& usage,
                                   size_t lost_tokens) const {
  const std::string name = plain_name(model);
  auto found = prices_.find(name);
  if (found == prices_.end()) found = prices_.find(family_name(name));
  if (found == prices_.end()) found = prices_.find("*");
  if (found == prices_.end()) return std::nullopt;

  const Price& price = found->second;
  const bool is_long = static_cast<double>(usage.prompt_tokens) > price.long_above;
  const auto input = [&](size_t tokens, double rate) {
    return static_cast<double>(tokens) * rate * (is_long ? price.long_input : 1) / 1e6;
  };
  const double prompt = input(usage.plain_tokens(), price.input) +
                        input(usage.cached_tokens, price.cache_read) +
                        input(usage.written_tokens - usage.long_written_tokens, price.cache_write) +
                        input(usage.long_written_tokens, price.cache_write_long);
  const double output = static_cast<double>(usage.completion_tokens) * price.output *
                        (is_long ? price.long_output : 1) / 1e6;
  const double paid_again = usage.long_written_tokens > 0
                                ? price.cache_write_long
                                : (usage.written_tokens > 0 ? price.cache_write : price.input);
  Costs all{prompt + output, input(usage.prompt_tokens, price.input) - prompt,
            input(lost_tokens, paid_again - price.cache_read)};
  for (const Usage& summary : usage.summaries) {
    const Costs more = costs(model, summary, 0).value_or(Costs());
    all.paid += more.paid;
    all.saved += more.saved;
  }
  return all;
}

}  // namespace reprise::insight
