#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "compose/composition.h"

namespace reprise {

/// Runs a request whose prompt the server lays out: a summary if one is due, and then a round of
/// the model after each call to the server's own tools, until the reply is for the client. The
/// rounds share the request's `max_tokens`. Whatever the back end throws passes through.
class ToolLoop {
 public:
  struct Round {
    /// All that the model wrote, with its calls to the server's tools.
    Message reply;
    /// The model stopped for its calls' results, and not at a limit.
    bool awaits_results = false;
    size_t output_tokens = 0;
  };

  /// A model, local or upstream, and the way from it to the client, whole or streamed.
  class Backend {
   public:
    virtual ~Backend() = default;

    virtual compose::Summarizer summarizer() = 0;
    /// Sends a round's request, whose `max_tokens` is what the earlier rounds have left. `index`
    /// counts from 0. Throws ContextOverflow if the prompt does not fit.
    virtual void start_round(Request request, size_t index) = 0;
    /// Passes that round's output on, without the server's own calls, until the round ends. Returns
    /// nothing if the client has gone, or has been sent an error.
    virtual std::optional<Round> finish_round() = 0;
    /// Adds the server's own parts to the reply: a summary, or the tool searches of a round.
    virtual void show(const std::vector<Part>& /*parts*/) {}
    /// Each choice's reply over all rounds, as the client will send it back.
    virtual std::vector<Message> visible_replies() = 0;
  };

  enum class End : uint8_t {
    kReplied,      ///< The reply ends as its last round did.
    kLength,       ///< The model would go on, but `max_tokens` is spent.
    kContextFull,  ///< The model would go on, but no further prompt fits.
    kCompacted,    ///< The client asked for the summary alone, so there was no round.
    kAbandoned,    ///< `finish_round` returned nothing.
  };

  /// `backend` must outlive the loop, and is not called yet. Throws RequestError.
  ToolLoop(Backend& backend, const Request& request, compose::Settings settings,
           compose::Memory memory);

  /// As `start`, but does nothing if a summary has to be written first.
  void start_unless_summary_is_due();
  /// Has the summary written if one is due, and starts the first round. Only the first call counts.
  void start();
  /// Starts if need be, and runs all rounds. Call it once.
  End run();

  compose::Composition& composition() { return composition_; }
  const compose::Composition& composition() const { return composition_; }

 private:
  void start_first_round();
  void start_round();
  std::optional<End> start_round_after(Round round);

  Backend& backend_;
  compose::Composition composition_;
  Compaction::Mode compaction_mode_;
  bool has_one_choice_;
  size_t tokens_left_;
  bool is_started_ = false;
  size_t rounds_ = 0;  // Started so far.
};

}  // namespace reprise
