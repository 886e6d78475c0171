#include "protocol/field_rules.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <deque>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/text.h"

namespace reprise {
namespace {

constexpr std::string_view kTypePrefix = "type=";

struct Shape;

// A rule with neither a complaint nor a shape lets everything through.
struct FieldRule {
  std::string complaint;
  Json allowed;
  const Shape* shape = nullptr;

  bool refuses(const Json& value) const {
    const auto is_allowed = [&](const Json& one) { return std::ranges::count(allowed, one) > 0; };
    return !complaint.empty() && !value.is_null() && !is_allowed(value) &&
           !(value.is_array() && std::ranges::all_of(value, is_allowed));
  }
};

struct Shape {
  std::map<std::string, FieldRule, std::less<>> members;
  std::map<std::string, FieldRule, std::less<>> types;
  std::string untyped;

  FieldRule& add(const std::string& key) {
    return key.starts_with(kTypePrefix) ? types[key.substr(kTypePrefix.size())] : members[key];
  }

  const FieldRule* find_type(std::string_view type) const {
    if (const auto exact = types.find(type); exact != types.end()) return &exact->second;
    const auto found = std::ranges::find_if(types, [&](const auto& entry) {
      const std::string_view name = entry.first;
      return name.ends_with('*') && type.starts_with(name.substr(0, name.size() - 1));
    });
    return found == types.end() ? nullptr : &found->second;
  }
};

class Shapes {
 public:
  explicit Shapes(Json file) : file_(std::move(file)) {
    for (const auto& [name, groups] : file_.items()) find_or_read(name);
  }

  const Shape& at(std::string_view name) const { return *named_.at(std::string(name)); }

 private:
  // A shape is known before it is filled, so that it can contain itself.
  const Shape* find_or_read(const Json& name_or_groups) {
    Shape* shape = &shapes_.emplace_back();
    if (name_or_groups.is_string()) {
      const auto [known, is_new] = named_.try_emplace(name_or_groups.get<std::string>(), shape);
      if (!is_new) return known->second;
    }
    fill(*shape, name_or_groups);
    return shape;
  }

  void fill(Shape& shape, const Json& name_or_groups) {
    if (name_or_groups.is_string()) return fill(shape, file_.at(name_or_groups.get<std::string>()));
    const Json& groups = name_or_groups;
    for (const Json& other : member(groups, "also")) fill(shape, other);
    shape.untyped = member_or(groups, "untyped", shape.untyped);
    const auto let_through = [&](const Json& keys) {
      for (const Json& key : keys) shape.add(key.get<std::string>()) = {};
    };
    let_through(member(groups, "honoured"));
    let_through(member(groups, "opaque"));
    for (const Json& keys : member(groups, "harmless")) let_through(keys);
    for (const auto& [key, inner] : member(groups, "nested").items())
      shape.add(key) = {.shape = find_or_read(inner)};
    for (const auto& [complaint, keys] : member(groups, "refused").items()) {
      for (const auto& [key, allowed] : keys.items()) shape.add(key) = {complaint, allowed};
    }
  }

  Json file_;
  std::deque<Shape> shapes_;
  std::map<std::string, const Shape*> named_;
};

// The path grows on the way back out, so a request that passes builds none.
struct Refusal {
  std::string path;
  std::string complaint;
};

std::optional<Refusal> find_refusal(const Shape& shape, const Json& value);

std::optional<Refusal> find_in_type(const Shape& shape, const Json& object) {
  const Json& given = member(object, "type");
  const std::string& type = given.is_string() ? given.get_ref<const std::string&>() : shape.untyped;
  if (shape.types.empty() || type.empty()) return std::nullopt;
  const FieldRule* rule = shape.find_type(type);
  if (rule != nullptr && rule->complaint.empty())
    return rule->shape != nullptr ? find_refusal(*rule->shape, object) : std::nullopt;
  return Refusal{"", fmt::format("is of type {}, which {}", excerpt(type),
                                 rule != nullptr ? rule->complaint : "this server does not know")};
}

std::optional<Refusal> find_in_member(const FieldRule& rule, const Json& value) {
  if (rule.shape != nullptr) return find_refusal(*rule.shape, value);
  if (!rule.refuses(value)) return std::nullopt;
  if (rule.allowed.empty()) return Refusal{"", rule.complaint};
  std::vector<std::string> allowed;
  for (const Json& one : rule.allowed) allowed.push_back(dump_json(one));
  return Refusal{"", fmt::format("{} (accepted: {})", rule.complaint, fmt::join(allowed, ", "))};
}

std::optional<Refusal> find_refusal(const Shape& shape, const Json& value) {
  for (size_t i = 0; value.is_array() && i < value.size(); ++i) {
    if (std::optional<Refusal> found = find_refusal(shape, value[i]))
      return Refusal{fmt::format("[{}]{}", i, found->path), std::move(found->complaint)};
  }
  if (!value.is_object()) return std::nullopt;
  if (std::optional<Refusal> found = find_in_type(shape, value)) return found;
  for (const auto& [key, inner] : value.get_ref<const Json::object_t&>()) {
    const auto rule = shape.members.find(key);
    if (rule == shape.members.end()) continue;
    if (std::optional<Refusal> found = find_in_member(rule->second, inner))
      return Refusal{fmt::format(".{}{}", key, found->path), std::move(found->complaint)};
  }
  return std::nullopt;
}

}  // namespace

void check_fields(std::string_view shape, const Json& body) {
  static const Shapes shapes(parse_json(
#include <field_rules.json.inc>
      ));
  if (const std::optional<Refusal> refusal = find_refusal(shapes.at(shape), body)) {
    const std::string path = refusal->path.substr(1);
    throw RequestError(Fault::kUnsupported, path, "'{}' {}", path, refusal->complaint);
  }
}

}  // namespace reprise
