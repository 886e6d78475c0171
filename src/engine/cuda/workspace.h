#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <vector>

#include "engine/cuda/attention.h"
#include "engine/cuda/experts.h"
#include "engine/cuda/recurrence.h"
#include "engine/cuda/sampler.h"

namespace reprise::cuda {

/// What a model needs of a GPU, beside the size of its steps.
struct Needs {
  struct Buffer {
    size_t columns;
    layers::BufferRows rows;
  };

  arch::ModelSpec spec;
  layers::KvLayout layout;
  size_t vocabulary = 0;
  size_t draft_tokens = 0;
  std::vector<Buffer> buffers;
  Weights weights;
};

/// All working memory for steps of up to `most_tokens`, and the parts that compute in it.
class Workspace {
 public:
  /// Without a `device` it only counts its memory. `needs` must outlive it.
  Workspace(Device* device, const DeviceInfo& info, const Needs& needs, size_t most_tokens);

  /// It has room for the recorder's rows.
  Rows rows(layers::Tensor tensor);
  Attention& attention(layers::KvLayer layer) { return layer.slides ? *sliding : *full; }

  Arena arena;
  Recorder recorder;
  Products products;
  Recurrence recurrence;
  Sampler sampler;
  std::optional<Attention> full, sliding;
  std::optional<Experts> experts;

 private:
  struct Buffer {
    Rows rows;
    size_t capacity;
    Memory grown;
  };

  std::vector<Buffer> buffers_;
};

}  // namespace reprise::cuda
