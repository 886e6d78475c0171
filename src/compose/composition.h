#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "chat/reply.h"
#include "chat/request.h"
#include "compose/changing_text.h"
#include "compose/compactor.h"
#include "compose/hidden_turns.h"
#include "compose/own_tools.h"

namespace reprise::compose {

/// The most rounds in which the model may call the server's own tools.
constexpr size_t kMostRounds = 8;

/// The server's side of a layout.
struct Settings {
  std::shared_ptr<const SkillSet> skills = std::make_shared<SkillSet>();
  /// Defaults for the requests that do not set these.
  bool stabilize = false;
  size_t compact_at = 0;
  /// If set, deferred tools are found by meaning too.
  Embed embed;
};

/// One request's conversation, laid out from what is stable to what changes, while its reply is
/// made. That takes a further round each time that the model calls only the server's own tools.
class Composition {
 public:
  /// Whether there is anything to lay out.
  static bool is_needed(const Request& request, const Settings& settings);

  /// The request has a conversation. Throws RequestError.
  Composition(const Request& request, Settings settings, Memory memory = {});
  Composition(const Composition&) = delete;
  Composition& operator=(const Composition&) = delete;
  ~Composition() = default;

  /// Puts in the summary that is stored. Returns false, and changes nothing, if a new one is due.
  bool recall_summary(const Summarizer& summarizer) { return compact(summarizer, false); }
  /// Puts in the summary, and has it written first if it is due.
  void summarize(const Summarizer& summarizer) { compact(summarizer, true); }
  /// The summary, if it is for the client to keep.
  const std::optional<Part>& compaction() const { return compaction_; }

  /// The request for the next round.
  Request next_request();

  bool has_own_tools() const { return own_.any(); }
  bool is_own(const ToolCall& call) const { return own_.include(call.name); }
  /// Takes a round's reply, and answers the calls that are ours. Returns the searches that the
  /// client is shown.
  std::vector<Part> answer(Message reply);
  /// Replaces the last round's results with an error that says they are too long for the context.
  void withdraw();
  /// Stores the rounds that the client has not seen, under the reply as the client has it.
  void remember(Message visible) const;

  const std::vector<Moved>& moved() const { return moved_; }
  /// A call of `save_skills` for the last request that was made. It may outlive this.
  std::function<Json()> skills_saver() const;
  /// What was done, for the request's record. Null if nothing was.
  Json report() const;

 private:
  std::vector<Message> split(std::vector<Message> messages);
  void check(const std::vector<Message>& dialogue) const;
  void restore(std::vector<Message> dialogue);
  bool compact(const Summarizer& summarizer, bool may_write);
  ToolChoice choice_among(const std::vector<Tool>& tools) const;

  Settings settings_;
  Memory memory_;
  Request request_;  // Without its prompts.
  Frame frame_;
  Closing closing_;
  std::string begun_;  // The reply's start, which the client has given.
  OwnTools own_;
  std::optional<ToolIndex> index_;
  std::string opening_key_;
  std::optional<HiddenTurns> hidden_;
  std::vector<Message> dialogue_;
  std::vector<Message> turn_;  // The messages of the rounds so far.
  size_t rounds_ = 0;
  std::optional<Part> compaction_;

  std::vector<Moved> moved_;
  size_t restored_ = 0;
  size_t summarized_ = 0;
  Shown shown_;
};

}  // namespace reprise::compose
