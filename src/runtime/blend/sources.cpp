#include "runtime/blend/sources.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>

#include "base/digest.h"

namespace reprise {
namespace {

// Attention rests on a sequence's first tokens, whose state is like no other's.
constexpr size_t kSinkTokens = 4;
// A template may open a reply with a few tokens that later prompts lack.
constexpr size_t kHeaderTokens = 4;

std::string blend_family(std::string_view exact_namespace) {
  return fmt::format("blend {}#", exact_namespace);
}

}  // namespace

// Blended pages serve only where no exact ones do, so errors do not pile up.
std::vector<Passage> find_sources(const PrefixCache& cache, Prefix prompt, size_t first) {
  prompt = prompt.first(prompt.tokens.size() - std::min(prompt.tokens.size(), kQuestionTokens));
  first = std::max(first, kSinkTokens);
  const std::string family = blend_family(prompt.cache_namespace);
  std::vector<Passage> sources;
  const auto add = [&](const Passage& passage) {
    const size_t sink = kSinkTokens - std::min(kSinkTokens, passage.origin);
    sources.push_back(
        {passage.position + sink, passage.length - sink, passage.origin + sink, passage.last});
  };
  const auto fill_gap = [&](size_t end) {
    std::ranges::for_each(cache.find_passages({prompt.tokens.first(end), family}, first), add);
  };
  for (const Passage& passage : cache.find_passages(prompt, first)) {
    fill_gap(passage.position);
    add(passage);
    first = passage.position + passage.length;
  }
  fill_gap(prompt.tokens.size());
  return sources;
}

// A namespace's name has the share, how many tokens a later prompt must have in common, and their
// hash.
std::optional<std::string> blend_namespace(const PrefixCache& cache, Prefix prompt, double share) {
  const std::string start = fmt::format("{}{} ", blend_family(prompt.cache_namespace), share);
  const TokenSpan reusable = prompt.tokens.first(prompt.tokens.size() - 1);
  // With none or all of the moved tokens computed again, the question makes no difference.
  const size_t own = share == 0 || share == 1
                         ? 0
                         : prompt.tokens.size() - std::min(prompt.tokens.size(), kHeaderTokens);
  std::string cache_namespace =
      fmt::format("{}{} {:x}", start, own, quick_hash(std::as_bytes(prompt.tokens.first(own))));

  const size_t exact = cache.match({reusable, prompt.cache_namespace}).tokens;
  size_t prefix = exact;
  for (const std::string_view earlier : cache.cache_namespaces(start)) {
    size_t needed = 0;
    std::from_chars(earlier.data() + start.size(), earlier.data() + earlier.size(), needed);
    const size_t shared = cache.match({reusable, earlier}).tokens;
    if (shared < needed || shared <= prefix) continue;
    prefix = shared;
    cache_namespace = earlier;
  }
  size_t gain = prefix - exact;
  for (const Passage& passage : find_sources(cache, prompt, prefix)) gain += passage.length;
  // A few tokens are not worth an answer that may differ.
  return gain >= cache.shape().tokens ? std::optional(cache_namespace) : std::nullopt;
}

}  // namespace reprise
