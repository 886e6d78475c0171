#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "chat/conversation.h"
#include "chat/miss.h"

namespace reprise {

enum class Finish : uint8_t { kStop, kStopString, kToolCalls, kLength, kContextFull, kCompacted };

constexpr bool is_cut_off(Finish finish) {
  return finish == Finish::kLength || finish == Finish::kContextFull;
}

struct PieceScore {
  std::string bytes;
  /// A prompt's first token has none.
  std::optional<float> logprob;
};

struct TokenScores {
  PieceScore chosen;
  std::vector<PieceScore> top;
};

/// Some reasoning, some text, a call or a piece of one, or something that the server has done on
/// the way.
struct Part {
  enum class Kind : uint8_t { kReasoning, kText, kCall, kSearch, kFound, kCompaction };

  Kind kind = Kind::kText;
  /// For a compaction, the summary. For a call that comes in pieces, the next of its arguments'
  /// JSON.
  std::string text;
  /// Also that of a search and of what it has found. A call that was cut off or broken has as its
  /// arguments a string: their JSON as far as it came.
  ToolCall call;
  /// The names of the tools found.
  std::vector<std::string> found;
  /// A compaction as `pack_messages` has it.
  std::string packed;
  /// More of the call follows. Only its last piece has `call.arguments`.
  bool is_open = false;

  bool is_prose() const { return kind == Kind::kReasoning || kind == Kind::kText; }
};

/// The next part of one reply. All of a reply's deltas appended are the whole reply.
struct Delta {
  size_t choice = 0;
  std::vector<Part> parts;
  std::vector<TokenScores> scores;
  std::optional<Finish> finish;
  /// With `Finish::kStopString`.
  std::string stop_string;

  bool empty() const { return parts.empty() && scores.empty() && !finish; }

  /// Text joins the part before it, if that is of its kind, and a call one that is open.
  void add(Part part);
  void append(const Delta& next);

  /// As a client would send it back, so with any bytes that are not UTF-8 replaced.
  Message message() const;
};

/// The one record from which each API makes its own sums. A prompt counts once, however many
/// choices it has.
struct Usage {
  size_t prompt_tokens = 0;
  /// Those of the prompt tokens that came from the cache.
  size_t cached_tokens = 0;
  /// Those of the others that lie before a cache marker.
  size_t written_tokens = 0;
  /// Those of the written ones whose marker lasts an hour or more.
  size_t long_written_tokens = 0;
  size_t completion_tokens = 0;
  /// Part of the completion tokens.
  size_t reasoning_tokens = 0;
  /// The time from the prefill's start to the first token, and from there to the last.
  double prefill_ms = 0;
  double decode_ms = 0;
  std::optional<Comparison> comparison;
  /// That of each summary made on the way, which the counts above leave out.
  std::vector<Usage> summaries;
  /// What came of reuse beyond the exact prefix, as the reply and the record show it; or null.
  Json reuse;

  /// The prompt tokens that were neither read nor written.
  size_t plain_tokens() const { return prompt_tokens - cached_tokens - written_tokens; }

  /// A round's prompt holds those before it, so the longest counts, and what the first had cached.
  void add_round(const Usage& next);
};

/// How far the prefill of a request's prompts has come, in tokens.
struct PrefillProgress {
  size_t total = 0;
  size_t cached = 0;
  /// With the cached ones.
  size_t processed = 0;
  /// Since the prefill began.
  int64_t elapsed_ms = 0;

  /// Under llama-server's names.
  Json json() const {
    return {{"total", total}, {"cache", cached}, {"processed", processed}, {"time_ms", elapsed_ms}};
  }
};

/// The `reuse` of a request that asked for blending and was not blended.
inline Json exact_instead(const char* reason) {
  return {{"kind", "blend"}, {"approximate", false}, {"reason", reason}};
}

}  // namespace reprise
