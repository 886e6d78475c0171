// Whole tiles of attention on `wgmma`. Each computing warpgroup has 64 rows, and takes the softmax
// of one page while the tensor cores add the values of the page before.
#pragma once

#include "engine/cuda/kernels/hopper/ring.cuh"
#include "engine/cuda/kernels/softmax.cuh"

// NOLINTBEGIN(bugprone-implicit-widening-of-multiplication-result): offsets within a tile are
// small.
namespace reprise::cuda {

/// The ring has a page's keys in one stage, and its values in the next.
template <int Size>
class WgmmaWarp : public SoftmaxWarp<Size, 1, Size <= 128> {
 public:
  using Base = SoftmaxWarp<Size, 1, Size <= 128>;
  using Shared = SharedRows<Size, true>;

  REPRISE_DEVICE WgmmaWarp(const AttendParams& params, const AttentionTile& tile, Shared queries,
                           Ring& ring)
      : Base(params, tile),
        queries_(queries.at(this->first_row() / 64 * 64, 0), Shared::kGroupBytes),
        ring_(ring) {}

  REPRISE_DEVICE void run_segment(int first, int end) {
    const int segment = first / kSegmentTokens;
    this->begin_segment();
    start_scores(take());
    weigh_scores<0>(first);
    ring_.release();
    SharedOperand values = take();
    keep_weights();
#pragma nounroll
    for (first += kPageTokens; first < end; first += kPageTokens) {
      start_scores(take());
      start_adding(values);
      weigh_scores<1>(first);
      // This is a loop, which keeps the assembler from waiting for the sums before the softmax.
      values = take();
      finish_adding();
      ring_.release();
      keep_weights();
    }
    fence_shared();
    start_adding(values);
    finish_adding();
    this->end_segment(segment);
  }

 private:
  REPRISE_DEVICE SharedOperand take() { return {ring_.take(), Shared::kGroupBytes}; }

  REPRISE_DEVICE void start_scores(SharedOperand keys) {
    fence_shared();
    pin(this->scores_[0]);
    begin_wgmmas();
    wgmma<false>(this->scores_[0], queries_, keys);
#pragma unroll
    for (int step = 1; step < Size / 16; ++step) {
      const int offset = (step / 4 * 1024) + (step % 4 * 32);
      wgmma<true>(this->scores_[0], queries_ + offset, keys + offset);
    }
    commit_wgmmas();
  }

  template <int Pending>
  REPRISE_DEVICE void weigh_scores(int first) {
    wait_for_wgmmas<Pending>();
    pin(this->scores_[0]);
    this->mask(first);
    this->weigh();
    pin(this->scores_[0]);
  }

  REPRISE_DEVICE void keep_weights() {
#pragma unroll
    for (int step = 0; step < kPageTokens / 16; ++step) weights_[step] = this->weights(0, step);
    pin(weights_);
  }

  REPRISE_DEVICE void start_adding(SharedOperand values) {
    this->fade();
    pin(this->sums_[0]);
    begin_wgmmas();
#pragma unroll
    for (int step = 0; step < kPageTokens / 16; ++step)
      wgmma<true>(this->sums_[0], weights_[step], values + (2 * step * Shared::kGroupBytes));
    commit_wgmmas();
  }

  REPRISE_DEVICE void finish_adding() {
    wait_for_wgmmas<0>();
    pin(this->sums_[0]);
    ring_.release();
  }

  SharedOperand queries_;
  Ring& ring_;
  Word4 weights_[kPageTokens / 16];
};

template <int Size>
REPRISE_DEVICE void attend_on_wgmma(const AttendParams& params) {
  using Shared = SharedRows<Size, true>;
  constexpr int kRows = 16 * hopper::kComputingWarps;
  const AttentionTile tile = params.tiles[block_y()];
  if (tile.count == 0) return;
  const int begin = shuffle(tile.begin, 0) / kPageTokens * kPageTokens;
  const int end = shuffle(tile.end, 0);
  const Shared queries{shared_memory()};
  Ring ring(queries.at(kRows, 0), {static_cast<int>(params.stages), 2 * Size * kPageTokens});
  const auto copy = [&] {
    // The queries arrive with the first keys.
    fetch_queries<hopper::kGroupThreads>(params, tile, kRows, queries);
    const int size = params.kv.head_size;
    const HalfBits* page = params.kv.keys(tile.table, block_x(), begin);
#pragma nounroll
    for (int first = begin; first < end; first += kPageTokens) {
      const int next = first + kPageTokens;
      const HalfBits* next_page = params.kv.keys(tile.table, block_x(), next < end ? next : first);
#pragma nounroll
      for (int part = 0; part < 2; ++part, page += params.kv.values_offset()) {
        ring.fill([&](std::byte* stage, uint64_t* /*barrier*/) {
          Shared{stage}.template fetch<kPageTokens, hopper::kGroupThreads>(page, size, end - first,
                                                                           size);
        });
      }
      page = next_page;
    }
  };
  const auto compute = [&] {
    WgmmaWarp<Size> warp(params, tile, queries, ring);
#pragma nounroll
    for (int first = begin; first < end;) {
      const int next = min((first / kSegmentTokens + 1) * kSegmentTokens, end);
      warp.run_segment(first, next);
      first = next;
    }
  };
  Ring::split(copy, compute);
}

// By the largest head.
REPRISE_KERNEL(hopper_attend_64, hopper::kThreads, AttendParams) {
  attend_on_wgmma<64>(params);
}
REPRISE_KERNEL(hopper_attend_128, hopper::kThreads, AttendParams) {
  attend_on_wgmma<128>(params);
}
REPRISE_KERNEL(hopper_attend_256, hopper::kThreads, AttendParams) {
  attend_on_wgmma<256>(params);
}

}  // namespace reprise::cuda
// NOLINTEND(bugprone-implicit-widening-of-multiplication-result)
