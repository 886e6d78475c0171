#include "bench/trace_file.h"

#include <algorithm>
#include <map>
#include <queue>
#include <utility>

#include "base/error.h"
#include "base/json.h"
#include "logs/lines.h"

namespace reprise::bench {
namespace {

constexpr size_t kMaxPromptBlocks = size_t{1} << 20U;
constexpr size_t kMaxTraceBlocks = size_t{1} << 27U;
// Where a line with `hash_ids` has no `block_size`, it is Mooncake's.
constexpr uint64_t kUsualBlockTokens = 512;

class TraceReader {
 public:
  explicit TraceReader(size_t at_once) {
    for (size_t place = 0; place < at_once; ++place) free_from_.push(0);
  }

  void add(const Json& line) {
    if (line.contains("requests")) {
      add_conversation(line);
    } else if (line.contains("hash_ids")) {
      add_request(line, 0, shared_);
    } else {
      throw Error("it has neither hash_ids nor requests");
    }
  }

  Trace finish() {
    std::ranges::stable_sort(arrivals_, {}, &Arrival::first);
    for (const Arrival& arrival : arrivals_) trace_.prompts.push_back(arrival.second);
    return std::move(trace_);
  }

 private:
  using Arrival = std::pair<double, Trace::Prompt>;
  // By parent and id, since an id need not depend on what came before it.
  using Children = std::map<std::pair<Trace::Block, uint64_t>, Trace::Block>;

  void add_conversation(const Json& line) {
    Children own;
    const double start = free_from_.top();
    free_from_.pop();
    free_from_.push(add_requests(line, start, own));
  }

  // Returns the time of the last. A subagent's times count from its own start.
  double add_requests(const Json& owner, double start, Children& children) {
    double end = start;
    for (const Json& request : array(owner, "requests")) {
      const double time = start + member_or(request, "t", 0.0);
      if (request.contains("requests")) {
        end = std::max(end, add_requests(request, time, children));
      } else {
        add_request(request, time, children);
        end = std::max(end, time);
      }
    }
    return end;
  }

  void add_request(const Json& request, double time, Children& children) {
    Trace::Prompt prompt;
    size_t blocks = 0;
    auto hint = children.end();
    const auto append = [&](uint64_t id) {
      if (++blocks > kMaxPromptBlocks || trace_.parents.size() == kMaxTraceBlocks) {
        throw Error("the limits are {} blocks in a prompt, and {} different ones in all",
                    kMaxPromptBlocks, kMaxTraceBlocks);
      }
      const auto next = static_cast<Trace::Block>(trace_.parents.size());
      hint = children.try_emplace(hint, {prompt.last, id}, next);
      if (hint->second == next) trace_.parents.push_back(prompt.last);
      prompt.last = hint++->second;
    };
    if (request.contains("hash_runs")) {
      for (const Json& run : array(request, "hash_runs")) {
        const uint64_t first = id_of(run.at(0));
        for (uint64_t i = 0, count = id_of(run.at(1)); i < count; ++i) append(first + i);
      }
    } else {
      for (const Json& id : array(request, "hash_ids")) append(id_of(id));
      const uint64_t room = blocks * member_or(request, "block_size", kUsualBlockTokens);
      const uint64_t length = member_or(request, "input_length", room);
      prompt.partial = length < room;
    }
    if (blocks > 0) arrivals_.emplace_back(time, prompt);
  }

  static const Json& array(const Json& owner, const char* key) {
    if (!member(owner, key).is_array()) throw Error("{} is no array", key);
    return member(owner, key);
  }

  static uint64_t id_of(const Json& value) {
    if (!value.is_number_integer()) throw Error("a block's id is no whole number");
    return value.get<uint64_t>();
  }

  Trace trace_;
  Children shared_;
  std::vector<Arrival> arrivals_;
  std::priority_queue<double, std::vector<double>, std::greater<>> free_from_;
};

}  // namespace

std::vector<Trace::Block> Trace::blocks_of(const Prompt& prompt) const {
  std::vector<Block> blocks;
  for (Block block = prompt.last; block != kRoot; block = parents[block]) blocks.push_back(block);
  std::ranges::reverse(blocks);
  return blocks;
}

Trace read_trace(const std::string& file, size_t at_once) {
  TraceReader reader(at_once);
  logs::read_lines(file, [&](const logs::Line& line) {
    try {
      reader.add(parse_line(line));
    } catch (const std::exception& error) {
      throw Error("{} line {} is no part of a trace: {}", file, line.number, error.what());
    }
  });
  Trace trace = reader.finish();
  if (trace.prompts.empty()) throw Error("{} has no prompts", file);
  return trace;
}

}  // namespace reprise::bench
