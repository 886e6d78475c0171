#include "model/import/safetensors.h"

#include <cstdint>
#include <cstring>

#include "base/error.h"
#include "base/json.h"
#include "base/text.h"
#include "model/import/whole_number.h"

namespace reprise {
namespace {

TensorView read_tensor(const std::string& name, const Json& entry,
                       std::span<const std::byte> data) {
  TensorView tensor{.rows = 1, .columns = 1};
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
  if (end > data.size()) throw Error("it is truncated; download it again");
  for (const Json& extent : entry.at("shape")) {
    tensor.rows *= tensor.columns;
    tensor.columns = whole_number(extent, "a tensor's extent");
    if (tensor.columns == 0 || tensor.columns > data.size() / tensor.rows) {
      throw Error("tensor {} has an impossible shape", name);
    }
  }
  if (begin > end || end - begin != tensor.rows * tensor.columns * ggml_type_size(tensor.type)) {
    throw Error("the size of tensor {} does not match its shape", name);
  }
  tensor.data = data.data() + begin;
  return tensor;
}

}  // namespace

SafetensorsFile::SafetensorsFile(const std::filesystem::path& path) : mapping_(path) {
  try {
    const std::string_view bytes = mapping_.text();
    if (bytes.starts_with("version https://git-lfs")) {
      throw Error("it is a Git LFS pointer; run git lfs pull");
    }
    uint64_t header_size = 0;
    if (bytes.size() >= sizeof header_size) {
      std::memcpy(&header_size, bytes.data(), sizeof header_size);
    }
    if (header_size == 0 || header_size > bytes.size() - sizeof header_size) {
      throw Error("it is truncated or no safetensors file; download it again");
    }
    const Json header = parse_json(bytes.substr(sizeof header_size, header_size));
    const auto data = mapping_.bytes().subspan(sizeof header_size + header_size);
    for (const auto& [name, entry] : header.items()) {
      // A BERT saves the numbers of its positions beside its weights.
      if (name != "__metadata__" && !name.ends_with(".position_ids"))
        tensors_.emplace_back(name, read_tensor(name, entry, data));
    }
  } catch (const std::exception& error) {
    throw Error("cannot import {}: {}", path.string(), error.what());
  }
}

}  // namespace reprise
