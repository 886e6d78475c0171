#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "base/error.h"
#include "model/gguf_file.h"

namespace reprise::arch {

/// A setting that no engine can run. libllama would abort on it.
class InvalidSetting : public Error {
 public:
  using Error::Error;
};

/// The keys that a file has under its architecture's name. It notes which of them are read, since
/// one that is not may change the arithmetic.
class Settings {
 public:
  explicit Settings(const GgufFile& file);

  const GgufFile& file() const { return file_; }
  const std::string& architecture() const { return architecture_; }

  std::optional<double> number(const std::string& key);
  std::optional<std::string> text(const std::string& key);
  /// Throws InvalidSetting unless the value, or else `otherwise`, is a plausible size.
  size_t count(const std::string& key, size_t otherwise = 0);
  /// The same check for a `value` that was read under `key`.
  size_t as_count(const std::string& key, double value) const;
  /// Zero where the key is missing.
  size_t optional_count(const std::string& key);
  /// One where the key is missing or zero.
  float factor(const std::string& key);
  /// A value for each layer, from an array or from one number. Empty where the key is missing.
  std::vector<double> per_layer(const std::string& key, size_t layers);
  /// Empty where the key is missing.
  std::vector<double> list(const std::string& key) { return file_.numbers(take(key)); }

  /// Throws InvalidSetting unless there are so many.
  std::vector<uint64_t> wide_integers(const std::string& key, size_t count);

  /// For a tensor that other architectures may lack. Throws Error.
  void require_tensor(const std::string& name) const;

  void ignore(std::initializer_list<const char*> keys);
  /// Throws Error for a key that was neither read nor ignored, unless it is zero.
  void check_all_read() const;
  /// For a value that is not implemented, and for one that is wrong.
  [[noreturn]] void refuse(const std::string& key) const;
  [[noreturn]] void reject(const std::string& key) const;

 private:
  std::string take(const std::string& key);

  const GgufFile& file_;
  std::string architecture_;
  std::set<std::string> unread_;
};

}  // namespace reprise::arch
