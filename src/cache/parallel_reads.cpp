#include "cache/parallel_reads.h"

#include <atomic>
#include <cstdint>
#include <memory>
#include <utility>

#include "base/clock.h"

namespace reprise {
namespace {

struct ReadBatch {
  void work() {
    size_t done = 0;
    for (size_t i = next++; i < reads.size(); i = next++, ++done) {
      if (i == 0) start = Clock::now();
      whole[i] = read(reads[i]) ? 1 : 0;
    }
    if (done == 0 || finished.fetch_add(done) + done < reads.size()) return;
    std::vector<bool> result(whole.begin(), whole.end());
    finish({reads, result, milliseconds_since(start)});
    answer.set_value(std::move(result));
    on_answer();
  }

  std::vector<Tier::Read> reads;
  std::function<bool(const Tier::Read&)> read;
  std::function<void(const FinishedReads&)> finish;
  std::function<void()> on_answer;
  std::vector<uint8_t> whole = std::vector<uint8_t>(reads.size());
  std::atomic<size_t> next = 0;
  std::atomic<size_t> finished = 0;
  Clock::time_point start;
  std::promise<std::vector<bool>> answer;
};

}  // namespace

std::future<std::vector<bool>> read_in_parallel(Workers& readers, std::vector<Tier::Read> reads,
                                                std::function<bool(const Tier::Read&)> read,
                                                std::function<void(const FinishedReads&)> finish,
                                                std::function<void()> on_answer) {
  const auto batch = std::make_shared<ReadBatch>(std::move(reads), std::move(read),
                                                 std::move(finish), std::move(on_answer));
  std::future<std::vector<bool>> future = batch->answer.get_future();
  for (size_t thread = 0; thread < readers.threads(); ++thread)
    readers.post([batch] { batch->work(); });
  return future;
}

}  // namespace reprise
