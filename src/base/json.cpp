#include "base/json.h"

#include <simdjson.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <iterator>
#include <unordered_map>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/files.h"
#include "base/text.h"

namespace reprise {
namespace {

constexpr std::string_view kDigits = "0123456789";

bool is_integer_text(std::string_view text) {
  text.remove_prefix(text.starts_with('-') ? 1 : 0);
  return !text.empty() && text.front() != '0' &&
         text.find_first_not_of(kDigits) == std::string_view::npos;
}

std::string significant_digits(std::string_view number) {
  std::string digits(number.substr(0, number.find_first_of("eE")));
  std::erase_if(digits, [](char c) { return c == '-' || c == '.'; });
  digits.erase(digits.find_last_not_of('0') + 1);
  return digits.erase(0, digits.find_first_not_of('0'));
}

// Whether `parsed` is written as the same decimal number that it was read from.
bool survives_rounding(std::string_view text, double parsed) {
  constexpr size_t kSafeDigits = 15;
  return (text.size() <= kSafeDigits && std::isnormal(parsed)) ||
         significant_digits(text) == significant_digits(fmt::to_string(parsed));
}

enum class LongNumbers : uint8_t { kKeep, kRound };

// simdjson reads a long prompt several times faster than nlohmann's parser, which has no limits and
// searches an ordered object for every new key.
class Builder {
 public:
  Builder(size_t max_values, LongNumbers long_numbers)
      : max_values_(max_values), long_numbers_(long_numbers) {}

  template <class Source>
  Json build(Source& source, size_t depth) {
    using Type = simdjson::ondemand::json_type;
    if (++values_ > max_values_) throw Error("more than {} values", max_values_);
    const Type type = source.type();
    // JavaScript's clients cut strings within a surrogate pair. The half becomes U+FFFD.
    if (type == Type::string) return std::string_view(source.get_string(true));
    if (type == Type::number) return number(source);
    if (type == Type::boolean) return source.get_bool().value();
    if (type == Type::null && source.is_null().value()) return nullptr;
    if (depth == kMaxJsonDepth) throw Error("nesting deeper than {} levels", kMaxJsonDepth);
    if (type == Type::object) return object(source.get_object(), depth + 1);
    Json::array_t items;
    for (simdjson::ondemand::value item : source.get_array())
      items.push_back(build(item, depth + 1));
    return items;
  }

 private:
  template <class Source>
  Json number(Source& source) const {
    using Type = simdjson::ondemand::number_type;
    const Type type = source.get_number_type();
    if (type != Type::floating_point_number && type != Type::big_integer) {
      if (source.is_negative()) return source.get_int64().value();
      return source.get_uint64().value();
    }
    if (long_numbers_ == LongNumbers::kRound) return source.get_double().value();
    const std::string_view text = trim_end(source.raw_json_token());
    if (is_integer_text(text)) {
      source.raw_json().value();  // Moves past the number, which may be too large for a double.
      return verbatim_json(text);
    }
    const double parsed = source.get_double();
    return survives_rounding(text, parsed) ? Json(parsed) : verbatim_json(text);
  }

  Json object(simdjson::ondemand::object source, size_t depth) {
    std::vector<std::pair<std::string, Json>> members;
    std::unordered_map<std::string_view, size_t> places;
    for (simdjson::ondemand::field field : source) {
      const std::string_view key = field.unescaped_key(true);
      const auto [place, is_new] = places.try_emplace(key, members.size());
      if (is_new) members.emplace_back(key, nullptr);
      members[place->second].second = build(field.value(), depth);
    }
    return Json::object_t(std::move_iterator(members.begin()), std::move_iterator(members.end()));
  }

  size_t max_values_;
  LongNumbers long_numbers_;
  size_t values_ = 0;
};

// Only nlohmann's parser says what is wrong, and where.
struct Diagnosis : nlohmann::detail::json_sax_acceptor<Json> {
  static bool parse_error(size_t position, const std::string& /*token*/,
                          const Json::exception& error) {
    // The library's message opens with its own error code and quotes input of any length.
    std::string_view reason = error.what();
    reason = reason.substr(0, reason.find("; last read"));
    for (const std::string_view lead : {"] ", ": ", " - "}) {
      if (const size_t at = reason.find(lead); at != std::string_view::npos)
        reason.remove_prefix(at + lead.size());
    }
    reason = reason.substr(0, reason.find("; check"));
    throw Error("{} at byte {}", reason.substr(0, 200), position);
  }
};

// The library writes a string byte by byte, which would take most of a gateway's time. It is left
// the rare cases.
void write_string(const std::string& text, std::string& out) {
  const auto slowly = [](const Json& value) {
    return value.dump(-1, ' ', false, Json::error_handler_t::replace);
  };
  if (!simdjson::validate_utf8(text)) {
    out += slowly(text);
    return;
  }
  out += '"';
  for (auto at = text.begin(); at != text.end();) {
    const auto special = std::find_if(
        at, text.end(), [](unsigned char c) { return c < ' ' || c == '"' || c == '\\'; });
    out.append(at, special);
    if (special == text.end()) break;
    if (*special == '\n' || *special >= ' ') {
      out += {'\\', *special == '\n' ? 'n' : *special};
    } else {
      const std::string quoted = slowly(std::string(1, *special));
      out.append(quoted, 1, quoted.size() - 2);
    }
    at = special + 1;
  }
  out += '"';
}

// The library does not always find the shortest digits, which `survives_rounding` relies on.
void write_float(double number, std::string& out) {
  const std::string text = std::isfinite(number) ? fmt::to_string(number) : "null";
  out += text;
  if (text.find_first_of(".en") == std::string::npos) out += ".0";
}

void write_scalar(const Json& value, std::string& out) {
  if (value.is_string()) return write_string(value.get_ref<const std::string&>(), out);
  if (value.is_number_float()) return write_float(value.get<double>(), out);
  if (value.is_binary()) {
    const Json::binary_t& text = value.get_binary();
    out.append(reinterpret_cast<const char*>(text.data()), text.size());
  } else {
    out += value.dump();
  }
}

void write_json(const Json& value, int indent, size_t depth, std::string& out) {
  if (value.is_primitive()) return write_scalar(value, out);
  const auto new_line = [&](size_t level) {
    if (indent >= 0) out.append("\n").append(level * static_cast<size_t>(indent), ' ');
  };
  out += value.is_array() ? '[' : '{';
  for (auto item = value.begin(); item != value.end(); ++item) {
    if (item != value.begin()) out += ',';
    new_line(depth + 1);
    if (value.is_object()) {
      write_string(item.key(), out);
      out += ':';
      if (indent >= 0) out += ' ';
    }
    write_json(*item, indent, depth + 1, out);
  }
  if (!value.empty()) new_line(depth);
  out += value.is_array() ? ']' : '}';
}

Json parse_document(std::string_view text, size_t max_values, LongNumbers long_numbers) {
  // The diagnosis would take it for the end of the text.
  if (const size_t at = text.find('\0'); at != std::string_view::npos)
    throw Error("a NUL character at byte {}", at + 1);
  try {
    const simdjson::padded_string padded(without_byte_order_mark(text));
    simdjson::ondemand::parser parser;
    simdjson::ondemand::document document = parser.iterate(padded);
    Json value = Builder(max_values, long_numbers).build(document, 0);
    if (!document.at_end()) throw simdjson::simdjson_error(simdjson::TRAILING_CONTENT);
    return value;
  } catch (const simdjson::simdjson_error& error) {
    Diagnosis diagnosis;
    Json::sax_parse(text, &diagnosis);
    throw Error("{}", error.what());
  }
}

}  // namespace

Json parse_json(std::string_view text, size_t max_values) {
  return parse_document(text, max_values, LongNumbers::kKeep);
}

Json read_json_file(const std::filesystem::path& path) {
  const MappedFile file(path);
  try {
    return parse_document(file.text(), file.text().size(), LongNumbers::kRound);
  } catch (const Error& error) {
    throw Error("{} is not valid JSON: {}", path.string(), error.what());
  }
}

std::string dump_json(const Json& value, int indent) {
  std::string text;
  write_json(value, indent, 0, text);
  return text;
}

Json verbatim_json(std::string_view text) {
  return Json::binary(std::vector<uint8_t>(text.begin(), text.end()));
}

bool is_long_number(const Json& value) {
  if (!value.is_binary()) return false;
  const auto first = static_cast<char>(value.get_binary().front());
  return first == '-' || kDigits.find(first) != std::string_view::npos;
}

const Json& member(const Json& object, std::string_view key) {
  static const Json missing;
  const auto found = object.find(key);
  return found == object.end() ? missing : *found;
}

const std::string& string_in(const Json& value) {
  static const std::string none;
  return value.is_string() ? value.get_ref<const std::string&>() : none;
}

}  // namespace reprise
