#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <ranges>
#include <string>
#include <string_view>
#include <utility>

#include "base/error.h"
#include "base/json.h"

namespace reprise {

/// Parses a request's body. Throws RequestError unless it is a JSON object within the limits.
Json parse_body(std::string_view body);

/// Null if the text is not acceptable JSON.
Json json_or_null(std::string_view text);

/// Whether any of these members is set: neither missing, null, false nor an empty list or object.
bool has_any(const Json& holder, std::initializer_list<const char*> keys);

/// A value in a request, with its path. A getter throws a RequestError that names the path if the
/// value is missing, of another type or out of range. Null counts as missing.
class Field {
 public:
  explicit Field(const Json& value, std::string path = "")
      : value_(&value), path_(std::move(path)) {}

  explicit operator bool() const { return !value_->is_null(); }
  const Json& json() const { return *value_; }
  const std::string& path() const { return path_; }

  /// A member of this object, or a missing value if this one is missing.
  Field operator[](std::string_view key) const;
  /// An item of this array.
  Field at(size_t index) const;
  /// The length of this array, or 0 if it is missing.
  size_t size(size_t most = std::numeric_limits<size_t>::max()) const;
  /// The items of this array, which may be missing.
  auto items(size_t most = std::numeric_limits<size_t>::max()) const {
    return std::views::iota(size_t{0}, size(most)) |
           std::views::transform([array = *this](size_t index) { return array.at(index); });
  }

  const Json& object() const;
  const std::string& text(size_t most_bytes = std::numeric_limits<size_t>::max()) const;
  std::string text_or_empty() const { return *this ? text() : ""; }
  /// False if it is missing.
  bool flag() const;
  double number(double least, double most) const;
  int64_t integer(int64_t least, int64_t most = std::numeric_limits<int64_t>::max()) const;
  size_t count(int64_t least = 0, int64_t most = std::numeric_limits<int64_t>::max()) const {
    return static_cast<size_t>(integer(least, most));
  }

  /// Throws a RequestError that reads "'path' complaint".
  [[noreturn]] void refuse(std::string_view complaint, Fault fault = Fault::kInvalid) const;
  [[noreturn]] void expected(std::string_view what) const;

 private:
  const Json* value_;
  std::string path_;
};

}  // namespace reprise
