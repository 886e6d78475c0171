#include "prompt/tagged_arguments.h"

#include <algorithm>
#include <set>
#include <string>
#include <vector>

#include "base/text.h"
#include "prompt/literal.h"
#include "prompt/pattern.h"

namespace reprise {
namespace {

const char* schema_type(const Json& value) {
  return is_number(value) ? "number" : value.type_name();
}

// The JSON types that a schema names. None means that any will do.
void gather_types(const Json& schema, const Json& root, size_t depth,
                  std::set<std::string>& types) {
  constexpr size_t kDeepest = 3;
  if (depth > kDeepest) return;
  for (const Json& type : member(schema, "type")) {
    if (type.is_string()) types.insert(type == "integer" ? "number" : type.get<std::string>());
  }
  for (const Json& value : member(schema, "enum")) types.insert(schema_type(value));
  if (schema.contains("const")) types.insert(schema_type(member(schema, "const")));
  for (const char* key : {"anyOf", "oneOf", "allOf"}) {
    for (const Json& option : member(schema, key)) gather_types(option, root, depth + 1, types);
  }
  if (const Json& target = member(schema, "$ref"); target.is_string()) {
    const std::string& path = target.get_ref<const std::string&>();
    for (const char* key : {"$defs", "definitions"})
      gather_types(member(root, key, path.substr(path.rfind('/') + 1)), root, depth + 1, types);
  }
}

struct Tagged {
  std::string key;
  /// What the model says of its type, if the format asks that.
  std::string_view type_word;
  std::string_view text;
};

class TaggedReader {
 public:
  TaggedReader(const CallFormat& format, const Json& parameters, bool constrained)
      : format_(format), root_(parameters), constrained_(constrained) {}

  std::optional<Json> read(std::string_view& text,
                           const std::function<bool(std::string_view)>& ends_call) const {
    std::optional<std::vector<Tagged>> all = take_all(text, ends_call, true);
    if (!all) return std::nullopt;
    if (!constrained_) split_unclosed(*all);
    return object_of(*all, root_, 0);
  }

 private:
  std::optional<Tagged> take_key(std::string_view& text) const {
    std::string_view rest = text;
    Tagged tagged;
    if (!take_pattern(rest, format_.before_key) || rest.starts_with('/')) return std::nullopt;
    tagged.key = take_name(rest, format_.after_key, &tagged.type_word);
    if (tagged.key.empty()) return std::nullopt;
    if (format_.after_key.ends_with('\n') && rest.starts_with('\n')) rest.remove_prefix(1);
    text = rest;
    return tagged;
  }

  std::string closer_of(const Tagged& tagged) const {
    return fill(trim(format_.after_value), slot::kKey, tagged.key);
  }

  std::string_view without_line_end(std::string_view value) const {
    const bool has_own = format_.after_value.starts_with('\n') && value.ends_with('\n');
    return value.substr(0, value.size() - (has_own ? 1 : 0));
  }

  // A value may quote its own closing tag, so it ends at one after which the call goes on.
  std::optional<std::vector<Tagged>> take_all(std::string_view& text, const auto& ends,
                                              bool may_stay_open) const {
    std::vector<Tagged> all;
    while (!ends(text)) {
      std::optional<Tagged> tagged = take_key(text);
      if (!tagged) return std::nullopt;
      const std::string closer = closer_of(*tagged);
      const auto goes_on = [&](std::string_view rest) { return ends(rest) || take_key(rest); };
      size_t end = text.find(closer);
      const bool is_closed = end != text.npos;
      while (end != text.npos && !goes_on(text.substr(end + closer.size())))
        end = text.find(closer, end + 1);
      // A last value that is left open ends where the call visibly does.
      if (const std::string_view last = trim(format_.after_arguments);
          !is_closed && may_stay_open && !last.empty())
        end = text.rfind(last);
      if (end == text.npos) return std::nullopt;
      tagged->text = without_line_end(text.substr(0, end));
      text.remove_prefix(end + (is_closed ? closer.size() : 0));
      all.push_back(std::move(*tagged));
    }
    return all;
  }

  // A value was left open if one of its lines opens an argument that the tool has and the call
  // lacks.
  void split_unclosed(std::vector<Tagged>& all) const {
    std::set<std::string> lacking;
    for (const auto& [key, schema] : member(root_, "properties").items()) lacking.insert(key);
    for (const Tagged& each : all) lacking.erase(each.key);
    for (size_t index = 0; index < all.size() && !lacking.empty(); ++index) {
      const std::string_view text = all[index].text;
      const std::string opener = "\n" + std::string(trim(format_.before_key));
      for (size_t at = text.find(opener); at != text.npos; at = text.find(opener, at + 1)) {
        std::string_view rest = text.substr(at);
        std::optional<Tagged> next = take_key(rest);
        // With a closing tag of its own, it is only quoted.
        if (!next || !lacking.contains(next->key) || contains_any(rest, {closer_of(*next)}))
          continue;
        lacking.erase(next->key);
        next->text = rest;
        all[index].text = text.substr(0, at);
        all.insert(all.begin() + static_cast<ptrdiff_t>(index) + 1, std::move(*next));
        break;
      }
    }
  }

  std::set<std::string> types_of(const Json& schema) const {
    std::set<std::string> types;
    gather_types(schema, root_, 0, types);
    return types;
  }

  std::optional<Json> object_of(const std::vector<Tagged>& all, const Json& schema,
                                size_t depth) const {
    Json object = Json::object();
    for (const Tagged& each : all) {
      const Json& own = member(schema, "properties", each.key);
      const std::set<std::string> types = types_of(own);
      if (trim(each.text).empty() && !types.empty() && !types.contains("string") &&
          std::ranges::count(member(schema, "required"), Json(each.key)) == 0)
        continue;
      // Of two values for one key, there is no telling which is meant.
      const Json value = value_of(each, own, depth);
      if (*object.emplace(each.key, Json(value)).first != value) return std::nullopt;
    }
    return object;
  }

  std::optional<Json> nested(std::string_view text, const Json& schema, size_t depth) const {
    constexpr size_t kDeepest = 32;
    const auto is_blank = [](std::string_view rest) { return trim(rest).empty(); };
    const auto all = depth < kDeepest ? take_all(text, is_blank, false) : std::nullopt;
    if (!all) return std::nullopt;
    const std::set<std::string> types = types_of(schema);
    const auto is_item = [&](const Tagged& each) { return each.key == format_.item_key; };
    if (all->empty() ? !types.contains("array")
                     : types.contains("object") || !std::ranges::all_of(*all, is_item))
      return all->empty() && !types.contains("object") ? std::nullopt
                                                       : object_of(*all, schema, depth + 1);
    Json items = Json::array();
    for (const Tagged& each : *all)
      items.push_back(value_of(each, member(schema, "items"), depth + 1));
    return items;
  }

  // Unless the format says so, only the schema tells whether `12` is a number or a string.
  Json value_of(const Tagged& tagged, const Json& schema, size_t depth) const {
    constexpr std::string_view kCdata = "<![CDATA[";
    const std::string_view text = tagged.text;
    if (format_.has_cdata && text.starts_with(kCdata) && text.ends_with("]]>"))
      return text.substr(kCdata.size(), text.size() - kCdata.size() - 3);
    if (is_bare_string(schema)) return text;
    if (std::optional<Json> inner =
            format_.item_key.empty() ? std::nullopt : nested(text, schema, depth))
      return *inner;
    std::string_view rest = text;
    const std::optional<Json> value = take_literal(rest);
    if (!value || !trim(rest).empty()) return text;
    if (constrained_) return *value;
    const std::set<std::string> types = types_of(schema);
    const bool fits = types.contains(schema_type(*value));
    const bool is_said =
        !tagged.type_word.empty() && tagged.type_word == format_.type_words.at("string");
    const bool is_string = types.contains("string") ? is_said || !fits : is_said && types.empty();
    return is_string || value->is_string() ? Json(text) : *value;
  }

  const CallFormat& format_;
  const Json& root_;
  bool constrained_;
};

}  // namespace

std::optional<Json> take_tagged_arguments(std::string_view& text, const CallFormat& format,
                                          const Json& parameters, bool constrained,
                                          const std::function<bool(std::string_view)>& ends_call) {
  return TaggedReader(format, parameters, constrained).read(text, ends_call);
}

bool is_bare_string(const Json& schema) {
  return member(schema, "type") == "string" &&
         std::ranges::all_of(member(schema, "enum"), &Json::is_string) &&
         std::ranges::none_of(std::array{"pattern", "format", "minLength", "maxLength", "const",
                                         "anyOf", "oneOf", "allOf", "not", "$ref"},
                              [&](const char* key) { return schema.contains(key); });
}

}  // namespace reprise
