#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>

#include "base/owner.h"
#include "chat/miss.h"
#include "chat/reply.h"
#include "insight/prices.h"

namespace reprise::insight {

/// All that is kept of a request.
struct Record {
  /// What is known of its usage. An upstream may say nothing of its cache, or nothing at all.
  enum class Counts : uint8_t { kAll, kNoCache, kNone };

  std::string id;
  /// In Unix milliseconds.
  std::optional<int64_t> time;
  std::string model;
  std::string client;
  std::string conversation;
  std::string earlier;
  Usage usage;
  /// "vram", "ram", "disk", "remote" or "upstream" where any token was cached and that is known,
  /// "answers" for a stored answer, and else empty.
  std::string tier;
  std::optional<double> ttft_ms;
  /// An estimate, from the speed of recent prefills.
  std::optional<double> saved_ms;
  std::optional<Costs> costs;
  std::optional<Miss> miss;
  /// The tokens were counted with no tokenizer.
  bool estimated = false;
  /// What the server has done to lay out its prompt, or null.
  Json layout;
  /// If another server has answered: its provider, status, expected hit, and advice on its counts.
  Json upstream;
  Counts counts = Counts::kAll;
  /// At a gateway with no keys of its own: a digest of the provider's key, to which alone the
  /// excerpts are shown. Otherwise empty.
  std::string sender;
  /// At a gateway, for Responses: the id of the provider's stored response, and for a further round
  /// or a summary, that of the first round's record. Otherwise empty.
  std::string response;
  std::string first_round;
  /// At a gateway: `record_id` of the id in the upstream's reply, by which it is found too.
  std::string reply;
  /// Its excerpts are erased with this owner.
  Owner owner = Owner::kListed;
  /// One of `kOutcomes`, or empty if that is not known.
  std::string outcome = "stop";
  /// The rest of a prompt whose prefill was cut short, which `usage` leaves out.
  size_t uncomputed_tokens = 0;
  /// There was an earlier request to compare it with, so the lack of a miss means that it had none.
  bool compared = false;
  /// Of a conversation's first request: an excerpt, and the conversation that it is a subagent of.
  std::string title;
  std::string parent;
};

constexpr std::array<std::string_view, 4> kOutcomes = {"stop", "length", "cancelled", "failed"};

/// In RFC 3339.
std::string time_text(int64_t unix_ms);

/// Leaves a miss with no text of the request that it was compared with.
void remove_earlier_text(Miss& miss);
/// Leaves a record with no text of any prompt. Returns whether it had some.
bool remove_excerpts(Record& record);

/// Shortens a layout's report to the last hundred of each list, and an excerpt of each text.
Json brief_layout(Json layout);

Json miss_json(const Miss& miss);
Miss read_miss(const Json& json);
Json record_json(const Record& record);

/// Lines of CSV, in which no cell is a formula.
std::string csv_header();
std::string csv_line(const Record& record);

}  // namespace reprise::insight
