// fill_disk CACHE_FOLDER PAGES: stores that many pages of a model whose state is a few bytes.
#include <cstdio>
#include <string>

#include "cache/disk/tier.h"
#include "cache/prefix_cache.h"

int main(int argc, char** argv) try {
  using namespace reprise;
  if (argc != 3) return 2;
  constexpr size_t kPagesAPrompt = 50;
  const Geometry geometry{.page = {64, 64}};
  disk::Tier disk({argv[1], SIZE_MAX, geometry, "filler", "filler"}, [] {});
  PrefixCache cache(geometry, kPagesAPrompt, true, {&disk});
  for (size_t pages = 0; pages < std::stoul(argv[2]); pages += kPagesAPrompt) {
    const Tokens tokens(kPagesAPrompt * geometry.page.tokens, static_cast<Token>(pages));
    const auto lease = cache.acquire({tokens});
    lease->reserve(tokens.size());
    lease->commit(tokens);
    disk.flush();
  }
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
