#include "engine/cuda/row_program.h"

#include <gtest/gtest.h>

#include <random>

#include "engine/cuda/recorder.h"
#include "support/driver.h"
#include "support/gpu.h"
#include "support/property.h"

namespace reprise::testing {
namespace {

namespace row = cuda::row;

constexpr int kProgramRows = 3;
constexpr int kProgramColumns = 640;
constexpr int kProgramBuffers = 4;
constexpr size_t kProgramFloats = size_t{kProgramBuffers} * kProgramRows * kProgramColumns;

cuda::Rows buffer_in(float* memory, size_t index) {
  return {memory + (index * kProgramRows * kProgramColumns), kProgramColumns};
}

// It works on some columns of two buffers. The last buffer has the weights.
row::AnyOperation any_row_operation(float* memory) {
  const int size = any_of<int>({32, 128, 288});
  const size_t first = any_in(0, 2);
  cuda::Rows a = buffer_in(memory, first);
  cuda::Rows b = buffer_in(memory, (first + any_in(1, 2)) % 3);
  a.first += any_of<int>({0, 64});
  b.first += any_of<int>({0, 64, 352});
  const cuda::Rows weights{buffer_in(memory, 3).first, 0};
  return any_of<row::AnyOperation>(
      {row::Norm{a, b, weights, size, any_of<int>({32, size}), 1e-5F},
       row::Norm{a, a, weights, size, size, 1e-5F}, row::Map{a, b, row::Function::kAdd, size},
       row::Map{a, a, row::Function::kTanh, size},
       row::CopyRuns{a, b, size / 32, any_of<int>({2, 16}), 32, any_of<int>({16, 32})},
       row::SumRuns{a, b, 4, size / 4}, row::Map{a, weights, row::Function::kMultiply, size},
       row::Map{a, b, row::Function::kSigmoidOfRun, size, 1, size / 2}});
}

TEST(GpuRowPrograms, GiveTheSameBitsWhateverSharedMemoryHoldsAndInBlocksOfAnySize) {
  load_gpu_driver();
  cuda::Device& device = cuda::Device::get();
  cuda::Arena arena(&device);
  auto* memory = arena.take<float>(kProgramFloats);
  std::vector<float> start(kProgramFloats);
  std::mt19937 random(1);
  for (float& value : start) value = std::normal_distribution<float>()(random);

  expect_property(40, [&] {
    std::vector<row::AnyOperation> operations(any_in(1, 15));
    for (row::AnyOperation& operation : operations) operation = any_row_operation(memory);
    const auto run = [&](int shared_bytes, int processors) {
      cuda::Recorder recorder(arena, {.processors = processors, .shared_bytes = shared_bytes}, 0);
      std::vector<float> result(kProgramFloats);
      device.copy({memory, start.data(), kProgramFloats * sizeof(float)});
      recorder.set_rows(kProgramRows);
      for (const row::AnyOperation& operation : operations) recorder.for_each_row(operation);
      recorder.submit(false);
      device.copy({result.data(), memory, kProgramFloats * sizeof(float)});
      device.wait();
      return result;
    };
    RC_ASSERT(same_bits(run(any_of<int>({3000, 5000, 99'000}), any_of<int>({1, 100})), run(0, 1)));
  });
}

TEST(ARowProgram, WritesBackOnlyWhatALaterLaunchMayRead) {
  std::vector<float> memory(kProgramFloats);
  const cuda::Rows gates = buffer_in(memory.data(), 0);
  const cuda::Rows ups = buffer_in(memory.data(), 1);
  const auto stored = [&](int64_t spent_columns) {
    const std::array operations = {cuda::encode(row::Map{gates, ups, row::Function::kSiluGlu, 64}),
                                   cuda::encode(row::PrepareProduct{gates, {}, 64}),
                                   cuda::encode(row::Spend{gates, spent_columns})};
    return std::ranges::count(cuda::plan_rows({}, 1, operations).second.staged, 1,
                              &row::Staged::is_stored);
  };
  EXPECT_EQ(stored(64), 0);
  EXPECT_EQ(stored(32), 1);
}

}  // namespace
}  // namespace reprise::testing
