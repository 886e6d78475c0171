#include "engine/native/weights.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <chrono>
#include <thread>
#include <utility>

#include "base/error.h"
#include "base/machine.h"
#include "base/parallel.h"
#include "base/size.h"
#include "engine/quants/held.h"

namespace reprise::native {
namespace {

void check_fits_memory(size_t bytes) {
  if (bytes > usable_memory()) {
    throw Error(
        "the model needs {} for its weights, and there is {} of memory; use a smaller model",
        format_size(bytes), format_size(usable_memory()));
  }
}

}  // namespace

Weights::Weights(const Kernels& kernels, const GgufFile& model, weight_files::Settings settings)
    : kernels_(kernels), image_(kernels), model_(&model), settings_(std::move(settings)) {}

layers::MatrixId Weights::add_matrix(const TensorView& source) {
  types_.insert(source.type);
  return {image_.add_matrix(source)};
}

layers::VectorId Weights::add_vector(std::vector<float> values) {
  vectors_.push_back(std::move(values));
  return {vectors_.size() - 1};
}

size_t Weights::most_columns() const {
  size_t most = 0;
  for (const Matrix& matrix : image_.matrices()) most = std::max(most, matrix.columns);
  return most;
}

size_t Weights::load(const ThreadPool& pool) {
  threads_ = pool.size();
  check_fits_memory(image_.matrix_bytes());
  quants::log_converted(types_);
  if (settings_ && settings_->wants(image_.bytes())) {
    map_or_repack();
  } else {
    repack_in_memory();
  }
  return mapped_ ? image_.matrix_bytes() : image_.bytes();
}

void Weights::prepare() {
  for (bool is_first = true; !memory_ && !(mapped_ && mapped_->is_sound()); is_first = false) {
    if (mapped_) {
      spdlog::warn("weights: {} is damaged or has changed; loading anew", mapped_->path().string());
      give_up_file();
    }
    if (is_first) {
      map_or_repack();
    } else {
      spdlog::warn("weights: repacking into private memory, since their file stays damaged");
      repack_in_memory();
    }
  }
}

// Whoever writes to the file may not have finished, so a new one is better than checking it again.
// Without the model there can be none, and the file may only have been touched.
void Weights::give_up_file() {
  try {
    model_->check_unchanged();
    mapped_->remove();
  } catch (const Error&) {
    // File times are coarse, and a later write must change this one.
    std::this_thread::sleep_for(std::chrono::seconds(2));
  }
  mapped_.reset();
}

void Weights::confirm() const {
  if (mapped_ && !mapped_->is_sound())
    throw Error("the weight file changed or became unreadable during a step; try again");
}

weight_files::Content Weights::content() const {
  const std::string facts = model_->digest(settings_->cache_folder) + image_.describe();
  // Where memory cannot hold both files, the system would keep the model's, which it has seen
  // twice.
  const bool is_large = image_.bytes() > usable_memory() / 4;
  const auto fill = [this, is_large](size_t offset, std::span<std::byte> bytes) {
    image_.fill(offset, bytes);
    if (!is_large) return;
    for (const TensorView& source : image_.sources_ending_in(offset, bytes.size()))
      source.file->drop_from_memory(source.offset, source.bytes());
  };
  return {.identity = sha256({bytes_of(facts)}),
          .bytes = image_.bytes(),
          .tables_offset = image_.matrix_bytes(),
          .fill = fill,
          .confirm = [this] { model_->check_unchanged(); }};
}

void Weights::map_or_repack() {
  try {
    mapped_ = weight_files::map(*settings_, content(), threads_);
    image_.bind(mapped_->bytes().data());
  } catch (const Error& error) {
    // If the model is at fault, no other place would do.
    model_->check_unchanged();
    spdlog::warn("weights: repacking into private memory, since {}", error.what());
    repack_in_memory();
  }
}

void Weights::repack_in_memory() {
  constexpr size_t kChunk = weight_files::kChunkBytes;
  const size_t bytes = image_.bytes();
  check_fits_memory(bytes);
  Mapping memory = reserve_memory(bytes);
  parallel_for(ceil_div(bytes, kChunk), threads_, [&](size_t chunk, size_t /*thread*/) {
    const size_t offset = chunk * kChunk;
    image_.fill(offset, {memory.get() + offset, std::min(kChunk, bytes - offset)});
  });
  if (model_ != nullptr) model_->check_unchanged();
  memory_ = std::move(memory);
  image_.bind(memory_.get());
}

}  // namespace reprise::native
