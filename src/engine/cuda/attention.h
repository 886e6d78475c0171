#pragma once

#include <cstddef>
#include <span>

#include "engine/cuda/attention_plan.h"
#include "engine/cuda/recorder.h"

namespace reprise::cuda {

/// The attention of one group of layers.
class Attention {
 public:
  static constexpr size_t kMaxHeadSize = 512;
  /// The most query heads for one KV head.
  static constexpr size_t kMaxGroup = 48;

  /// `spare_bytes` are for the sums of segments that are taken side by side.
  Attention(Arena& arena, Recorder& recorder, const DeviceInfo& device,
            const layers::KvGroup& group, size_t most_tokens, size_t spare_bytes);

  /// The most that a `plan` uploads, for so many sequences of up to `context` tokens.
  static size_t plan_bytes(const layers::KvGroup& group, size_t most_tokens, size_t sequences,
                           size_t context);

  /// Comes first, and again whenever tokens have left the step.
  void plan(std::span<const layers::StepToken> tokens);
  void store(size_t layer, Rows keys, Rows values);
  void attend(size_t layer, const arch::Scoring& scoring, const float* sinks, Rows queries,
              Rows output);

 private:
  struct Tiles {
    Launch launch;
    size_t rows = 0;
    const AttentionTile* tiles = nullptr;
  };

  Tiles kernel_for(const DeviceInfo& device, bool is_whole) const;
  void upload(std::vector<AttentionTile>& tiles, Tiles& target);
  KvPlace place_of(size_t layer) const;

  Recorder& recorder_;
  layers::KvGroup group_;
  Tiles whole_, split_;
  AttentionLimits limits_;
  HalfBits* queries_;
  AttentionSums sums_{};

  // Of the step.
  const Page* tables_ = nullptr;
  const TokenPlace* places_ = nullptr;
  const Attender* attenders_ = nullptr;
};

}  // namespace reprise::cuda
