#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "semantic_cache/encoders.h"
#include "semantic_cache/index.h"
#include "semantic_cache/store.h"

namespace reprise::semantic {

struct Options {
  std::string embedder = "sentence-transformers/all-MiniLM-L6-v2";
  std::string verifier = "cross-encoder/nli-MiniLM2-L6-H768";
  /// The least similarity of a candidate.
  float similarity = 0.82F;
  Store::Limits limits;
};

/// The result of looking for a question.
struct Lookup {
  std::string scope;
  std::string question;
  /// Empty after an exact match, or if the question is too long.
  Embedding embedding;

  std::optional<Entry> hit;
  float similarity = 0;
  /// Without a hit: why not, in a word.
  const char* reason = "new";

  /// The nearest entry, which a cache with a threshold alone would serve.
  std::string nearest_id;
  float nearest_similarity = 0;
};

/// Finds the answer to an earlier question that means the same. Safe to use from any thread.
/// Failures throw Error.
class Matcher {
 public:
  /// Models are kept in `cache_folder`. `store_path` and `now` are for the `Store`.
  Matcher(const Options& options, const std::filesystem::path& cache_folder,
          const std::filesystem::path& store_path, std::function<int64_t()> now);

  /// `context` is all but the question that an answer depends on, its tenant too.
  Lookup find(std::string_view context, std::string_view question);
  /// A lookup with its scope and embedding, for `add`, without the search.
  Lookup prepare(std::string_view context, std::string_view question);

  /// Stores the answer to a question that was not found.
  void add(const std::string& tenant, const Lookup& lookup, std::string id, Json answer);

  Store& store() { return store_; }
  Index& index() { return index_; }

 private:
  struct Candidate {
    Neighbour neighbour;
    Entry entry;
  };

  Lookup scoped(std::string_view context, std::string_view question) const;
  std::vector<Candidate> candidates(const Lookup& lookup);
  void choose(std::vector<Candidate> candidates, Lookup& lookup);
  bool is_entailed_both_ways(std::string_view a, std::string_view b);

  float least_similarity_;
  Embedder embedder_;
  Verifier verifier_;
  Store store_;
  Index index_{store_};
};

}  // namespace reprise::semantic
