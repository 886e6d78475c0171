// JSON that keeps its key order and its numbers' digits, since both reach the prompt.
//
// A number that no 64-bit integer or double can hold is kept as its text, in a binary value. Only
// `parse_json` and `dump_json` know that, so the library's `parse` and `dump` are not for users'
// data.
#pragma once

#include <cstddef>
#include <cstdlib>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>

// Lets `get<double>()` read such a number.
template <>
struct nlohmann::adl_serializer<double> {
  template <class AnyJson>
  static void to_json(AnyJson& json, double number) {
    nlohmann::to_json(json, number);
  }

  template <class AnyJson>
  static void from_json(const AnyJson& json, double& number) {
    if (!json.is_binary()) return nlohmann::from_json(json, number);
    const auto& digits = json.get_binary();
    number = std::strtod(std::string(digits.begin(), digits.end()).c_str(), nullptr);
  }
};

namespace reprise {

using Json = nlohmann::ordered_json;

constexpr size_t kMaxJsonDepth = 100;
constexpr size_t kMaxJsonValues = 2'000'000;

/// Parses untrusted text in linear time. Throws Error, naming the cause and its place, if the text
/// is malformed or past a limit. Of equal keys, the last value counts.
Json parse_json(std::string_view text, size_t max_values = kMaxJsonValues);

/// For settings, such as a model's configuration: long numbers are rounded to doubles.
Json read_json_file(const std::filesystem::path& path);

/// Writes one line, or indented lines. Bytes that are not UTF-8 become U+FFFD.
std::string dump_json(const Json& value, int indent = -1);

/// A value that `dump_json` writes as this text, which must be valid JSON. It takes a fraction of
/// the memory of the parsed value.
Json verbatim_json(std::string_view text);

/// Whether `value` is a number that is kept as text. `get<double>()` rounds it.
bool is_long_number(const Json& value);

/// Unlike the library's method, this knows long numbers.
inline bool is_number(const Json& value) {
  return value.is_number() || is_long_number(value);
}

/// The member of that name, or null where there is none or `object` is no object.
const Json& member(const Json& object, std::string_view key);
inline const Json& member(const Json& object, std::string_view key, std::string_view inner_key) {
  return member(member(object, key), inner_key);
}

/// The text of a string, or empty for any other value.
const std::string& string_in(const Json& value);

/// The member of that name, or `fallback` where it is missing or null.
template <class T>
T member_or(const Json& object, std::string_view key, const T& fallback) {
  const Json& value = member(object, key);
  return value.is_null() ? fallback : value.get<T>();
}

}  // namespace reprise
