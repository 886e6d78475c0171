#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <string>
#include <string_view>
#include <utility>

#include "base/error.h"
#include "base/json.h"

namespace reprise {

/// Parses a request's body. Throws RequestError unless it is a JSON object within the limits.
Json parse_body(std::string_view body);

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

  const Json& object() const;
  const std::string& text() const;
  std::string text_or_empty() const { return *this ? text() : ""; }
  /// False if it is missing.
  bool flag() const;
  double number(double least, double most) const;
  int64_t integer(int64_t least, int64_t most = std::numeric_limits<int64_t>::max()) const;

  /// Throws a RequestError that reads "'path' complaint".
  [[noreturn]] void refuse(std::string_view complaint, Fault fault = Fault::kInvalid) const;
  [[noreturn]] void expected(std::string_view what) const;

 private:
  const Json* value_;
  std::string path_;
};

}  // namespace reprise
