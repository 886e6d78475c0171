#include "runtime/draft/history.h"

#include <algorithm>
#include <utility>

#include "runtime/draft/lookup.h"

namespace reprise::draft {
namespace {

constexpr size_t kKeyTokens = 4;

uint64_t hash_of_ending(TokenSpan tokens, uint64_t namespace_hash) {
  return quick_hash(std::as_bytes(tokens.last(kKeyTokens))) + namespace_hash;
}

}  // namespace

void History::add(Prefix sequence, size_t prompt_tokens, Owner owner) {
  // The prompt's end comes along, by which the reply's start is found.
  constexpr size_t kLeadIn = 16;
  TokenSpan text = sequence.tokens.subspan(prompt_tokens - std::min(prompt_tokens, kLeadIn));
  text = text.first(std::min(text.size(), generation_tokens_));
  if (sequence.tokens.size() < prompt_tokens + kKeyTokens || erased_.contains(owner)) return;
  if (generations_.empty() ||
      generations_.front().tokens.size() + text.size() > generation_tokens_) {
    generations_.push_front({.newest = std::vector<uint32_t>(generation_tokens_ / 2)});
    generations_.resize(std::min<size_t>(generations_.size(), 2));
  }
  auto& [tokens, replies, newest, earlier] = generations_.front();
  const size_t begin = tokens.size();
  tokens.insert(tokens.end(), text.begin(), text.end());
  replies.push_back({begin, tokens.size(), std::string(sequence.cache_namespace), owner});
  earlier.resize(tokens.size());
  const uint64_t namespace_hash = quick_hash(bytes_of(sequence.cache_namespace));
  for (size_t end = kKeyTokens; end < text.size(); ++end) {
    uint32_t& chain = newest[hash_of_ending(text.first(end), namespace_hash) % newest.size()];
    earlier[begin + end] = std::exchange(chain, static_cast<uint32_t>(begin + end));
  }
}

void History::erase(std::span<const Owner> owners) {
  erased_.add(owners);
  for (Generation& generation : generations_) {
    std::erase_if(generation.replies, [&](const Reply& reply) {
      if (!erased_.contains(reply.owner)) return false;
      std::fill_n(&generation.tokens[reply.begin], reply.end - reply.begin, 0);
      return true;
    });
  }
}

Proposal History::propose(Prefix sequence, size_t most) const {
  constexpr size_t kMostCandidates = 64;
  if (sequence.tokens.size() < kKeyTokens) return {};
  const uint64_t hash =
      hash_of_ending(sequence.tokens, quick_hash(bytes_of(sequence.cache_namespace)));
  size_t best = kKeyTokens - 1;
  TokenSpan followed;
  for (const auto& [tokens, replies, newest, earlier] : generations_) {
    size_t end = newest[hash % newest.size()];
    for (size_t tries = 0; end > 0 && tries < kMostCandidates; ++tries, end = earlier[end]) {
      const auto reply = std::ranges::upper_bound(replies, end, {}, &Reply::end);
      if (reply == replies.end() || reply->begin > end ||
          reply->cache_namespace != sequence.cache_namespace)
        continue;
      const TokenSpan text = TokenSpan(tokens).first(reply->end);
      const size_t found = likeness(text.first(end).subspan(reply->begin), sequence.tokens);
      if (found <= best) continue;
      best = found;
      followed = text.subspan(end);
    }
  }
  return propose_copy(followed, best, Source::kHistory, most);
}

}  // namespace reprise::draft
