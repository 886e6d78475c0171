#pragma once

#include <ggml.h>

#include <cstddef>
#include <filesystem>
#include <initializer_list>
#include <map>
#include <random>
#include <string>
#include <utility>
#include <vector>

#include "model/import/gguf_writer.h"

namespace reprise::bench {

/// Builds a GGUF file with random weights, which it writes at the speed of a copy.
class RandomModel {
 public:
  /// Comes with a made-up vocabulary, which has about three letters of English a token, and a
  /// ChatML template.
  RandomModel(std::string architecture, size_t vocabulary);
  RandomModel(const RandomModel&) = delete;
  RandomModel& operator=(const RandomModel&) = delete;

  /// Keys are those under the architecture's name.
  void set_counts(std::initializer_list<std::pair<const char*, size_t>> counts);
  void set_float(const char* key, double value);
  void set_flag(const char* key) {
    gguf_set_val_bool(writer_.metadata(), full_key(key).c_str(), true);
  }
  template <class Element>
  void set_array(const char* key, gguf_type type, const std::vector<Element>& values) {
    gguf_set_arr_data(writer_.metadata(), full_key(key).c_str(), type, values.data(),
                      values.size());
  }

  /// Normally distributed around 0. Rows that do not divide into the type's blocks are Q8_0.
  void add_random(const std::string& name, ggml_type type, size_t rows, size_t columns,
                  double deviation, size_t experts = 1);
  void add_constant(const std::string& name, double value, size_t columns, size_t rows = 1);

  void write(const std::filesystem::path& path, const std::string& label) const {
    writer_.write(path, label);
  }

 private:
  std::string full_key(const char* key) const { return architecture_ + "." + key; }
  void add_vocabulary(size_t size);
  const std::string& pool(ggml_type type, double deviation);

  std::string architecture_;
  GgufWriter writer_;
  // Quantising every weight would take hours, so rows are put together from pieces of these.
  std::map<std::pair<ggml_type, double>, std::string> pools_;
  std::mt19937_64 random_;
};

}  // namespace reprise::bench
