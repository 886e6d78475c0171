#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "base/files.h"
#include "engine/layers/backend.h"
#include "engine/native/weight_image.h"
#include "engine/weight_files/folder.h"
#include "model/gguf_file.h"

namespace reprise::native {

/// A model's weights in the form that the kernels read. `Backend` describes the calls that add and
/// load them.
class Weights {
 public:
  /// Holds them in private memory.
  explicit Weights(const Kernels& kernels) : kernels_(kernels), image_(kernels) {}
  /// Maps them from a weight file, where the settings and the disk allow one. A file that turns out
  /// to be damaged is repacked from `model`, which must therefore outlive this.
  Weights(const Kernels& kernels, const GgufFile& model, weight_files::Settings settings);

  const Kernels& kernels() const { return kernels_; }

  layers::MatrixId add_matrix(const TensorView& source);
  layers::TableId add_table(const TensorView& source) { return {image_.add_table(source)}; }
  layers::VectorId add_vector(std::vector<float> values);
  /// Returns the bytes that steps keep in memory, which leaves out mapped tables.
  size_t load(const ThreadPool& pool);
  /// The size of the weight file, or 0 if there is none.
  size_t mapped_bytes() const { return mapped_ ? mapped_->bytes().size() : 0; }

  /// Comes before each step. Waits until the weight file is checked, and replaces it if it is
  /// damaged, which moves all matrices and tables. Throws Error if the model has changed too.
  void prepare();
  /// Comes after each step. Throws Error if the step may have read other bytes than the weights.
  void confirm() const;

  const Matrix& operator[](layers::MatrixId id) const { return image_.matrices()[id.index]; }
  const Table& operator[](layers::TableId id) const { return image_.tables()[id.index]; }
  std::vector<float>& operator[](layers::VectorId id) { return vectors_[id.index]; }
  size_t most_columns() const;

 private:
  weight_files::Content content() const;
  void give_up_file();
  void map_or_repack();
  void repack_in_memory();

  const Kernels& kernels_;
  WeightImage image_;
  std::vector<std::vector<float>> vectors_;
  std::set<ggml_type> types_;
  const GgufFile* model_ = nullptr;
  std::optional<weight_files::Settings> settings_;
  size_t threads_ = 1;
  // At most one of these holds the image.
  std::unique_ptr<weight_files::Mapped> mapped_;
  Mapping memory_;
};

}  // namespace reprise::native
