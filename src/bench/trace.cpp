#include "bench/trace.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>
#include <utility>
#include <vector>

#include "cache/prefix_cache.h"

namespace reprise::bench {
namespace {

using Block = Trace::Block;

// Evicts the leaf of the lowest rank. Only `use` may change a rank, and only of the blocks given.
template <class Use, class Rank>
size_t hits_by_rank(const Trace& trace, size_t capacity, Use use, Rank rank_of) {
  std::vector<bool> cached(trace.parents.size());
  std::vector<uint32_t> children(trace.parents.size());
  std::set<std::pair<int64_t, Block>> leaves;
  size_t size = 0;
  size_t hits = 0;
  for (size_t number = 0; number < trace.prompts.size(); ++number) {
    const std::vector<Block> blocks = trace.blocks_of(trace.prompts[number]);
    const auto missing = std::ranges::find_if(blocks, [&](Block block) { return !cached[block]; });
    hits += static_cast<size_t>(missing - blocks.begin());
    if (missing != blocks.begin()) leaves.erase({rank_of(missing[-1]), missing[-1]});
    for (const Block block : std::span(missing, blocks.end())) {
      cached[block] = true;
      ++children[trace.parents[block]];
      ++size;
    }
    use(number, blocks);
    if (children[blocks.back()] == 0) leaves.emplace(rank_of(blocks.back()), blocks.back());
    for (; size > capacity; --size) {
      const Block victim = leaves.extract(leaves.begin()).value().second;
      const Block parent = trace.parents[victim];
      cached[victim] = false;
      if (--children[parent] == 0 && parent != Trace::kRoot)
        leaves.emplace(rank_of(parent), parent);
    }
  }
  return hits;
}

}  // namespace

size_t hits_by_default(const Trace& trace, size_t capacity) {
  // A block is a page of two tokens, so that it can be partly filled. A trace names no model, so
  // all pages cost the same.
  constexpr size_t kTokens = 2;
  PrefixCache cache({.page = {kTokens, 1}}, std::min(capacity, 2 * trace.parents.size()));
  size_t hits = 0;
  Tokens tokens;
  for (const Trace::Prompt& prompt : trace.prompts) {
    tokens.clear();
    for (const Block block : trace.blocks_of(prompt)) tokens.insert(tokens.end(), kTokens, block);
    tokens.resize(std::min(tokens.size() - (prompt.partial ? 1 : 0), capacity * kTokens));
    const auto lease = cache.acquire({tokens});
    const size_t found = lease->length();
    hits += ceil_div(found, kTokens);
    // A page at a time, as a prefill takes them.
    for (size_t at = found; at < tokens.size(); at = lease->length()) {
      const size_t count = std::min(kTokens - (at % kTokens), tokens.size() - at);
      lease->reserve(at + count);
      lease->commit(TokenSpan(tokens).subspan(at, count));
    }
  }
  return hits;
}

size_t hits_by_lru(const Trace& trace, size_t capacity) {
  std::vector<int64_t> last_used(trace.parents.size());
  const auto use = [&](size_t number, const std::vector<Block>& blocks) {
    for (const Block block : blocks) last_used[block] = static_cast<int64_t>(number);
  };
  return hits_by_rank(trace, capacity, use, [&](Block block) { return last_used[block]; });
}

size_t hits_by_foresight(const Trace& trace, size_t capacity) {
  // For each prompt: from which depth on its blocks are next used by which prompt.
  struct Run {
    size_t depth;
    int64_t next;
  };
  std::vector<std::vector<Run>> runs(trace.prompts.size());
  std::vector<int64_t> next_use(trace.parents.size(), INT64_MAX);
  for (size_t number = trace.prompts.size(); number-- > 0;) {
    const std::vector<Block> blocks = trace.blocks_of(trace.prompts[number]);
    for (size_t depth = 0; depth < blocks.size(); ++depth) {
      const int64_t next = std::exchange(next_use[blocks[depth]], static_cast<int64_t>(number));
      if (depth == 0 || next != runs[number].back().next) runs[number].push_back({depth, next});
    }
  }
  const auto use = [&](size_t number, const std::vector<Block>& blocks) {
    auto run = runs[number].begin();
    for (size_t depth = 0; depth < blocks.size(); ++depth) {
      if (std::next(run) != runs[number].end() && std::next(run)->depth == depth) ++run;
      next_use[blocks[depth]] = run->next;
    }
  };
  return hits_by_rank(trace, capacity, use, [&](Block block) { return -next_use[block]; });
}

Json run_trace(const TraceOptions& options) {
  const Trace trace = read_trace(options.file, options.at_once);
  size_t blocks = 0;
  for (const Trace::Prompt& prompt : trace.prompts) blocks += trace.blocks_of(prompt).size();
  Json ratios = Json::object();
  for (const auto& [name, hits] : {std::pair{"default", &hits_by_default},
                                   {"lru", &hits_by_lru},
                                   {"optimal", &hits_by_foresight}}) {
    if (options.policy.empty() || options.policy == name) {
      ratios[name] =
          static_cast<double>(hits(trace, options.capacity)) / static_cast<double>(blocks);
    }
  }
  return {{"requests", trace.prompts.size()},
          {"blocks", blocks},
          {"distinct_blocks", trace.parents.size() - 1},
          {"capacity_blocks", options.capacity},
          {"policy", ratios.begin().key()},
          {"hit_ratio", ratios.front()},
          {"hit_ratios", ratios}};
}

std::string trace_table(const Json& report) {
  const auto count = [&](const char* key) { return report.at(key).get<size_t>(); };
  std::string table = fmt::format(
      "{} requests, with {} blocks, of which {} differ. Hit ratio with room for {}:",
      count("requests"), count("blocks"), count("distinct_blocks"), count("capacity_blocks"));
  for (const auto& [name, ratio] : report.at("hit_ratios").items())
    table += fmt::format("\n  {:<9}{:6.2f}%", name, 100 * ratio.get<double>());
  return table;
}

}  // namespace reprise::bench
