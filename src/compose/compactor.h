#pragma once

#include <cstddef>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "compose/arrange.h"
#include "compose/memory.h"

namespace reprise::compose {

/// What compaction needs of a model.
struct Summarizer {
  /// The model's name, which keeps its summaries apart from another model's.
  std::string name;
  size_t context = 0;
  /// A prompt's tokens, or more than the context if it is too long to count.
  std::function<size_t(const Conversation&)> count;
  /// The model's likeliest reply, in at most so many tokens.
  std::function<std::string(Conversation, size_t)> write;
};

/// Replaces a dialogue's old turns with a summary.
///
/// The compactor acts as if it had seen each earlier request of the dialogue, and had compacted
/// those that were over the threshold. So the result depends on the history alone, and only grows
/// until the next compaction. The memory merely saves that work.
class Compactor {
 public:
  /// The arguments must outlive this. The options have a threshold, unless they compact at once.
  Compactor(const Frame& frame, std::span<const Message> dialogue, const Compaction& options,
            const Summarizer& summarizer, const Memory& memory);

  /// Whether `run` may have to wait for the model.
  bool has_work() const { return next_step().has_value(); }
  /// Throws what the summariser throws, and RequestError if there is nothing to compact at once.
  void run();

  /// How many messages the summary stands for, which is 0 if there is none.
  size_t summarized() const { return cut_.first; }
  /// The summary, if there is one, and the messages that stay.
  std::vector<Message> result() const { return view(cut_, dialogue_.size()); }

 private:
  struct Cut {
    /// The first message that stays.
    size_t first = 0;
    /// If that is within a tool loop, the user's message that began the loop stays too.
    std::optional<size_t> task;
    std::vector<std::string> skills;
    std::string summary;
    /// The system messages from before `first` that stay, in order.
    std::vector<size_t> rules;
  };
  /// The first `end` messages are to be compacted, and `room` tokens are there for the dialogue.
  struct Step {
    size_t end;
    size_t room;
  };

  void recall();
  std::optional<Step> next_step() const;
  void take(const Step& step, bool may_keep_nothing);
  Cut choose_cut(const Step& step, bool may_keep_nothing) const;
  std::vector<size_t> boundaries(size_t end) const;
  std::vector<std::string> skills_to_keep(size_t first, size_t room) const;
  std::vector<size_t> rules_to_keep(size_t first, size_t room) const;
  std::string summarize(size_t first, size_t room) const;
  std::vector<Message> view(const Cut& cut, size_t end) const;
  size_t tokens(const Cut& cut, size_t end) const;
  size_t frame_tokens() const;

  const Frame& frame_;
  std::span<const Message> dialogue_;
  const Compaction& options_;
  const Summarizer& summarizer_;
  const Memory& memory_;
  size_t ceiling_;
  size_t threshold_;
  std::vector<std::string> keys_;  // The memory's key for each prefix of the dialogue.
  Cut cut_;
  size_t done_ = 0;  // The messages that the last compaction saw.
};

}  // namespace reprise::compose
