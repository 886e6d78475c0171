#pragma once

#include <cstddef>
#include <span>

#include "engine/cuda/attention_plan.h"
#include "engine/cuda/recorder.h"

namespace reprise::cuda {

/// The attention of one group of layers.
class Attention {
 public:
  static constexpr size_t kMaxHeadSize = 576;
  static constexpr size_t kMaxSparseHeadSize = 256;
  /// The most query heads for one KV head, which is what the smallest shared memory holds.
  static size_t most_sharing(const layers::KvGroup& group) {
    if (group.is_sparse()) return AttentionShape::kNarrowRows;
    return group.head_size > 512 ? 32 : 48;
  }

  Attention(Arena& arena, Recorder& recorder, const DeviceInfo& device,
            const layers::KvGroup& group, size_t most_tokens, size_t context);

  /// The most that a `plan` uploads, for sequences of up to `context` tokens.
  static size_t plan_bytes(const DeviceInfo& device, const layers::KvGroup& group,
                           size_t most_tokens, size_t context);

  /// Comes first, and again whenever tokens have left the step.
  void plan(std::span<const layers::StepToken> tokens);
  void store(size_t layer, Rows keys, Rows values);
  void store_index(size_t layer, Rows keys);
  /// Comes before `attend`, if attention is sparse.
  void choose(size_t layer, Rows index_queries);
  void attend(size_t layer, const arch::Scoring& scoring, const float* sinks, Rows queries,
              Rows output);

 private:
  // For whole tiles or for split ones.
  struct Kernel {
    Launch launch;
    AttentionShape shape;
    size_t rows = 0;
    size_t warp_rows = 0;
    /// Of Hopper's ring.
    int stages = 0;
    const char* narrow_name = nullptr;
  };
  struct Tiles {
    Launch launch;
    const AttentionTile* tiles;
  };
  struct Wave {
    const Attender* attenders;
    /// The attenders of whole tiles come first, and need no merge.
    size_t whole_count, count;
    Tiles whole, split;
  };

  Kernel kernel_for(const DeviceInfo& device, size_t most_rows) const;
  Tiles upload(std::vector<AttentionTile>& tiles, const Kernel& kernel);
  KvPlace place_of(size_t layer) const;

  Recorder& recorder_;
  layers::KvGroup group_;
  Kernel whole_, split_;
  AttentionLimits limits_;
  HalfBits* queries_;
  // For sparse attention.
  size_t choosers_ = 0;
  RowsOf<uint64_t> ranks_;
  RowsOf<int> chosen_;
  AttentionSums sums_{};

  // Of the step.
  const Page* tables_ = nullptr;
  const TokenPlace* places_ = nullptr;
  std::vector<Wave> waves_;
};

}  // namespace reprise::cuda
