#include "cache/disk/lookup.h"

#include <algorithm>

namespace reprise::disk {

Found look_up(Index& index, const Settings& settings, const Query& query) {
  const PageShape page = settings.geometry.page;
  const TokenSpan tokens = query.tokens;
  const std::vector<Name> names =
      name_chain(root_name(settings.kv_fingerprint, query.cache_namespace), tokens, page.tokens);
  const size_t first = query.matched / page.tokens;

  Found found{.matched = query.matched};
  for (size_t at = first; at * page.tokens < tokens.size(); ++at) {
    const size_t start = at * page.tokens;
    const TokenSpan own = tokens.subspan(start, std::min(page.tokens, tokens.size() - start));
    const std::optional<Entry> entry = index.closest_page(key_of(names[at]), own);
    if (!entry) break;
    const size_t shared = common_prefix(entry->tokens, own);
    found.pages.push_back({entry->id, page_name(names[at], entry->tokens), page.bytes});
    found.matched = std::max(found.matched, start + shared);
    if (shared < page.tokens) break;
  }

  const CheckpointShape checkpoint = settings.geometry.checkpoint;
  found.resumable = checkpoint.needed() ? query.resumable : found.matched;
  for (size_t at = (found.matched / page.tokens) + 1;
       checkpoint.needed() && at-- > query.resumable / page.tokens;) {
    const size_t start = at * page.tokens;
    const std::optional<Entry> entry =
        index.longest_prefix(key_of(names[at]), true,
                             tokens.subspan(start, std::min(page.tokens, found.matched - start)));
    if (!entry || start + entry->tokens.size() <= query.resumable) continue;
    found.resumable = start + entry->tokens.size();
    found.checkpoint = {entry->id, checkpoint_name(names[at], entry->tokens),
                        checkpoint.bytes_at(found.resumable)};
    break;
  }
  found.pages.resize(found.resumable > query.matched ? page.pages_for(found.resumable) - first : 0);
  return found;
}

}  // namespace reprise::disk
