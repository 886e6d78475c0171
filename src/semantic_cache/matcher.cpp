#include "semantic_cache/matcher.h"

#include <algorithm>
#include <utility>

#include "base/digest.h"
#include "base/text.h"
#include "semantic_cache/wording.h"

namespace reprise::semantic {
namespace {

constexpr size_t kCandidates = 16;
// Where another entry is nearly as close, the question may be either.
constexpr float kMargin = 0.04F;
constexpr float kLeastEntailment = 0.7F;

}  // namespace

Matcher::Matcher(const Options& options, const std::filesystem::path& cache_folder,
                 const std::filesystem::path& store_path, std::function<int64_t()> now)
    : least_similarity_(options.similarity),
      embedder_(options.embedder, cache_folder),
      verifier_(options.verifier, cache_folder),
      store_(store_path, options.limits, std::move(now)) {}

Lookup Matcher::scoped(std::string_view context, std::string_view question) const {
  constexpr size_t kScopeDigits = 32;
  return {sha256_hex(embedder_.digest() + std::string(context)).substr(0, kScopeDigits),
          std::string(trim(question))};
}

Lookup Matcher::prepare(std::string_view context, std::string_view question) {
  Lookup lookup = scoped(context, question);
  lookup.embedding = embedder_.embed(lookup.question).value_or("");
  return lookup;
}

Lookup Matcher::find(std::string_view context, std::string_view question) {
  Lookup lookup = scoped(context, question);
  if (const std::optional<int64_t> same = store_.find(lookup.scope, lookup.question)) {
    if (std::optional<Entry> entry = store_.read(*same)) {
      store_.note_use(*same);
      lookup.nearest_id = entry->id;
      lookup.nearest_similarity = lookup.similarity = 1;
      lookup.hit = std::move(entry);
      return lookup;
    }
  }
  lookup = prepare(context, question);
  if (lookup.embedding.empty()) {
    lookup.reason = "long";
  } else {
    choose(candidates(lookup), lookup);
  }
  return lookup;
}

std::vector<Matcher::Candidate> Matcher::candidates(const Lookup& lookup) {
  std::vector<Candidate> found;
  for (const Neighbour& near : index_.nearest(lookup.scope, lookup.embedding, kCandidates)) {
    if (!found.empty() && near.similarity < least_similarity_ - kMargin) break;
    if (std::optional<Entry> entry = store_.read(near.number)) {
      found.push_back({near, std::move(*entry)});
    } else {
      index_.forget(lookup.scope, near.number);
    }
  }
  return found;
}

void Matcher::choose(std::vector<Candidate> candidates, Lookup& lookup) {
  if (candidates.empty()) return;
  lookup.nearest_id = candidates.front().entry.id;
  lookup.nearest_similarity = candidates.front().neighbour.similarity;
  if (lookup.nearest_similarity < least_similarity_) return;

  // Embeddings hardly see a number or a swap, so a candidate that differs in one is dropped.
  std::erase_if(candidates, [&](const Candidate& candidate) {
    const char* difference = compare_wording(candidate.entry.question, lookup.question);
    if (difference != nullptr && candidate.entry.id == lookup.nearest_id)
      lookup.reason = difference;
    return difference != nullptr;
  });
  auto best = std::ranges::find_if(candidates, [&](const Candidate& candidate) {
    return have_same_words(candidate.entry.question, lookup.question);
  });
  if (best == candidates.end()) {
    best = candidates.begin();
    const auto is_close = [&](size_t index) {
      return index < candidates.size() &&
             candidates[index].neighbour.similarity >= lookup.nearest_similarity - kMargin;
    };
    if (!is_close(0) || best->neighbour.similarity < least_similarity_) return;
    lookup.reason = is_close(1) ? "ambiguous" : "meaning";
    if (is_close(1) || !is_entailed_both_ways(best->entry.question, lookup.question)) return;
  }
  store_.note_use(best->neighbour.number);
  lookup.similarity = best->neighbour.similarity;
  lookup.hit = std::move(best->entry);
}

// Sentences that both questions have would drown a small difference, and take time.
bool Matcher::is_entailed_both_ways(std::string_view a, std::string_view b) {
  drop_common_sentences(a, b);
  if (a.empty() || b.empty()) return false;
  if (a.size() > b.size()) std::swap(a, b);  // This direction fails more often.
  return verifier_.entailment(a, b) >= kLeastEntailment &&
         verifier_.entailment(b, a) >= kLeastEntailment;
}

void Matcher::add(const std::string& tenant, const Lookup& lookup, std::string id, Json answer) {
  store_.add(tenant, lookup.scope, {std::move(id), lookup.question, std::move(answer)},
             lookup.embedding);
}

}  // namespace reprise::semantic
