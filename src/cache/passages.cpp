#include "cache/passages.h"

#include "base/digest.h"

namespace reprise {

namespace {

std::string_view family_of(std::string_view cache_namespace) {
  return cache_namespace.substr(0, cache_namespace.find('#'));
}

}  // namespace

Passages::Key Passages::key_of(const PageNode* page, size_t offset) const {
  return {quick_hash(std::as_bytes(TokenSpan(page->tokens).subspan(offset, seed_))),
          family_of(page->cache_namespace), page->arrival};
}

void Passages::add(PageNode* full_page) {
  full_page->arrival = ++arrivals_;
  for (const size_t offset : {size_t{0}, page_tokens_ - seed_})
    halves_.try_emplace(key_of(full_page, offset), full_page, offset);
}

void Passages::remove(const PageNode* page) {
  if (page->arrival == 0) return;
  for (const size_t offset : {size_t{0}, page_tokens_ - seed_}) halves_.erase(key_of(page, offset));
}

std::vector<Passage> Passages::find(Prefix prefix, size_t first) const {
  const TokenSpan tokens = prefix.tokens;
  const std::string_view family = family_of(prefix.cache_namespace);
  std::vector<Passage> found;
  for (size_t at = first; at + seed_ <= tokens.size(); ++at) {
    const TokenSpan seed = tokens.subspan(at, seed_);
    const auto half = halves_.lower_bound({quick_hash(std::as_bytes(seed)), family, 0});
    if (half == halves_.end() || std::get<1>(half->first) != family) continue;
    const auto [page, offset] = half->second;
    if (!starts_with(TokenSpan(page->tokens).subspan(offset), seed)) continue;
    found.push_back(grow(page, offset, tokens, at, first));
    first = found.back().position + found.back().length;
    at = first - 1;
  }
  return found;
}

Passage Passages::grow(PageNode* page, size_t offset, TokenSpan tokens, size_t at,
                       size_t first) const {
  Passage passage{at, 0, page->end - page_tokens_ + offset, page};
  for (const PageNode* node = page; passage.position > first && passage.origin > 0;) {
    if (passage.origin % page_tokens_ == 0) node = node->parent;
    if (node->tokens[(passage.origin - 1) % page_tokens_] != tokens[passage.position - 1]) break;
    --passage.origin;
    --passage.position;
  }
  size_t shared =
      offset + common_prefix(TokenSpan(page->tokens).subspan(offset), tokens.subspan(at));
  size_t end = at + shared - offset;
  while (shared == page_tokens_) {
    const TokenSpan rest = tokens.subspan(end, std::min(page_tokens_, tokens.size() - end));
    PageNode* next = nullptr;
    std::tie(next, shared) = closest_child(*passage.last, rest);
    if (next != nullptr) passage.last = next;
    end += shared;
  }
  passage.length = end - passage.position;
  return passage;
}

}  // namespace reprise
