#include "store/item.h"

#include <algorithm>
#include <tuple>
#include <utility>

#include "base/digest.h"

namespace reprise::store {
namespace {

std::string checksum_of(std::string_view json) {
  return fmt::format("{:016x}", quick_hash(bytes_of(json)));
}

// Removes the text up to the first `separator`, and returns it.
std::string_view take_until(std::string_view& text, char separator) {
  const std::string_view first = text.substr(0, text.find(separator));
  text.remove_prefix(std::min(text.size(), first.size() + 1));
  return first;
}

}  // namespace

Shelf Shelf::of(Kind kind, const std::string& tenant) {
  return {kind, sha256_hex(tenant)};
}

std::optional<Key> Key::parse(std::string_view name) {
  const auto* policy = std::ranges::find(kPolicies, take_until(name, ':'), &Policy::name);
  const std::string_view tenant = take_until(name, ':');
  if (policy == kPolicies.end() || name.empty()) return std::nullopt;
  return Key{{static_cast<Kind>(policy - kPolicies.begin()), std::string(tenant)},
             std::string(name)};
}

bool Item::is_newer_than(const Item& other) const {
  return std::tuple(!is_hidden(), version, expires) >
         std::tuple(!other.is_hidden(), other.version, other.expires);
}

std::string seal(const Json& value) {
  const std::string json = dump_json(value);
  return checksum_of(json) + json;
}

std::optional<Json> unseal(std::string_view text) {
  constexpr size_t kDigits = 16;
  if (text.size() <= kDigits || !text.starts_with(checksum_of(text.substr(kDigits))))
    return std::nullopt;
  return parse_json(text.substr(kDigits), text.size());
}

// Three lines and not one object, which would nest a request's JSON past the parser's limit.
std::string encode(const Item& item) {
  const Json facts = {{"key", item.key.name()},
                      {"parent", item.parent},
                      {"expires", item.expires},
                      {"version", item.version}};
  return fmt::format("{}\n{}\n{}", seal(facts), seal(item.head), seal(item.body));
}

std::optional<Item> decode(std::string_view text) {
  const std::optional<Json> facts = unseal(take_until(text, '\n'));
  std::optional<Json> head = unseal(take_until(text, '\n'));
  std::optional<Json> body = unseal(text);
  if (!facts || !head || !body) return std::nullopt;
  std::optional<Key> key = Key::parse(facts->at("key").get<std::string>());
  if (!key) return std::nullopt;
  return Item{std::move(*key),      facts->at("parent"), facts->at("expires"),
              facts->at("version"), std::move(*head),    std::move(*body)};
}

}  // namespace reprise::store
