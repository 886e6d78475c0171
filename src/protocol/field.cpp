#include "protocol/field.h"

#include <algorithm>
#include <cmath>

#include "base/text.h"

namespace reprise {

Json parse_body(std::string_view body) {
  Json json;
  try {
    json = parse_json(body);
  } catch (const Error& error) {
    throw RequestError(Fault::kInvalid, "", "the request body is not acceptable JSON: {}",
                       error.what());
  }
  if (!json.is_object()) {
    throw RequestError(Fault::kInvalid, "", "the request body must be a JSON object");
  }
  return json;
}

Json json_or_null(std::string_view text) {
  try {
    return parse_json(text);
  } catch (const Error&) {
    return nullptr;
  }
}

bool has_any(const Json& holder, std::initializer_list<const char*> keys) {
  return std::ranges::any_of(keys, [&](const char* key) {
    const Json& value = member(holder, key);
    return !value.empty() && value != false;
  });
}

Field Field::operator[](std::string_view key) const {
  std::string path;
  path.reserve(path_.size() + 1 + key.size());
  path.append(path_).append(path_.empty() ? "" : ".").append(excerpt(key));
  return Field(member(*this ? object() : *value_, key), std::move(path));
}

Field Field::at(size_t index) const {
  return Field(value_->at(index), fmt::format("{}[{}]", path_, index));
}

size_t Field::size(size_t most) const {
  if (*this && !value_->is_array()) expected("an array");
  if (value_->size() > most)
    refuse(fmt::format("has {} items, and the limit is {}", value_->size(), most));
  return value_->size();
}

const Json& Field::object() const {
  if (!value_->is_object()) expected("an object");
  return *value_;
}

const std::string& Field::text(size_t most_bytes) const {
  if (!value_->is_string()) expected("a string");
  const auto& text = value_->get_ref<const std::string&>();
  if (text.size() > most_bytes) refuse(fmt::format("is longer than {} bytes", most_bytes));
  return text;
}

bool Field::flag() const {
  if (*this && !value_->is_boolean()) expected("true or false");
  return *value_ == true;
}

double Field::number(double least, double most) const {
  if (!is_number(*value_) || value_->get<double>() < least || value_->get<double>() > most) {
    expected(fmt::format("a number from {} to {}", least, most));
  }
  return value_->get<double>();
}

int64_t Field::integer(int64_t least, int64_t most) const {
  constexpr int64_t kLargest = std::numeric_limits<int64_t>::max();
  // Some languages write every number as a float.
  const double rough = value_->is_number() ? value_->get<double>() : 0.5;
  const bool fits = value_->is_number_unsigned()
                        ? value_->get<uint64_t>() <= uint64_t{kLargest}
                        : value_->is_number_integer() || std::abs(rough) < 0x1p63;
  if (rough != std::floor(rough) || !fits || value_->get<int64_t>() < least ||
      value_->get<int64_t>() > most) {
    const std::string from = least < -kLargest ? "" : fmt::format(" from {}", least);
    expected(fmt::format("a whole number{}{}", from,
                         most == kLargest ? "" : fmt::format(" to {}", most)));
  }
  return value_->get<int64_t>();
}

void Field::refuse(std::string_view complaint, Fault fault) const {
  throw RequestError(fault, path_, "'{}' {}", path_, complaint);
}

void Field::expected(std::string_view what) const {
  if (!*this) refuse(fmt::format("is missing, and must be {}", what));
  const std::string found = value_->is_structured() ? fmt::format("an {}", value_->type_name())
                                                    : excerpt(dump_json(*value_));
  refuse(fmt::format("must be {}, not {}", what, found));
}

}  // namespace reprise
