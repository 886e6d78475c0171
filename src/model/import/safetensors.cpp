#include "model/import/safetensors.h"

#include <cstdint>
#include <cstring>

#include "base/error.h"
#include "base/json.h"
#include "model/import/whole_number.h"

namespace reprise {
namespace {

TensorView read_tensor(const std::string& name, const Json& entry, const StableFile& file,
                       size_t data_offset) {
  const size_t data_size = file.size() - data_offset;
  TensorView tensor{.rows = 1, .columns = 1, .file = &file};
  const auto dtype = entry.at("dtype").get<std::string>();
  if (dtype == "F16") {
    tensor.type = GGML_TYPE_F16;
  } else if (dtype == "BF16") {
    tensor.type = GGML_TYPE_BF16;
  } else if (dtype != "F32") {
    throw Error("tensor {} is {}, and only F32, F16 and BF16 can be imported", name, dtype);
  }

  constexpr size_t kLargest = size_t{1} << 52U;
  const size_t begin = whole_number(entry.at("data_offsets").at(0), "an offset", kLargest);
  const size_t end = whole_number(entry.at("data_offsets").at(1), "an offset", kLargest);
  if (end > data_size) throw Error("it is truncated; download it again");
  for (const Json& extent : entry.at("shape")) {
    tensor.rows *= tensor.columns;
    tensor.columns = whole_number(extent, "a tensor's extent");
    if (tensor.columns == 0 || tensor.columns > data_size / tensor.rows) {
      throw Error("tensor {} has an impossible shape", name);
    }
  }
  if (begin > end || end - begin != tensor.rows * tensor.columns * ggml_type_size(tensor.type)) {
    throw Error("the size of tensor {} does not match its shape", name);
  }
  tensor.offset = data_offset + begin;
  return tensor;
}

}  // namespace

std::vector<std::pair<std::string, TensorView>> read_safetensors(const StableFile& file) try {
  constexpr std::string_view kLfsPointer = "version https://git-lfs";
  constexpr uint64_t kLongestHeader = 100'000'000;  // The format's own limit.
  const std::string start = file.read_start(kLfsPointer.size());
  if (start == kLfsPointer) throw Error("it is a Git LFS pointer; run git lfs pull");
  uint64_t header_size = 0;
  if (start.size() >= sizeof header_size)
    std::memcpy(&header_size, start.data(), sizeof header_size);
  const size_t data_offset = sizeof header_size + header_size;
  if (header_size == 0 || header_size > kLongestHeader || data_offset > file.size())
    throw Error("it is truncated or no safetensors file; download it again");

  const Json header = parse_json(file.read_start(data_offset).substr(sizeof header_size));
  std::vector<std::pair<std::string, TensorView>> tensors;
  for (const auto& [name, entry] : header.items()) {
    // A BERT saves the numbers of its positions beside its weights.
    if (name != "__metadata__" && !name.ends_with(".position_ids"))
      tensors.emplace_back(name, read_tensor(name, entry, file, data_offset));
  }
  return tensors;
} catch (const std::exception& error) {
  throw Error("cannot import {}: {}", file.path().string(), error.what());
}

}  // namespace reprise
