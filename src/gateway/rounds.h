#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "compose/composition.h"
#include "gateway/thinking_guard.h"
#include "gateway/upstream_call.h"
#include "protocol/upstream/dispatch.h"
#include "protocol/upstream/rewrite.h"
#include "protocol/upstream/splicer.h"

namespace reprise {

/// A request to a provider that is laid out first. That may take a summary, and the provider's
/// model has a further round after each call that we answer. Failures throw RequestError.
class Rounds : public std::enable_shared_from_this<Rounds> {
 public:
  struct Order {
    Json body;
    bool has_volatile_suffix = false;
    Json layout;
    /// The record with the client's id is the first round's.
    bool is_first = false;
    /// We read its reply, which must then not be compressed.
    bool is_read = false;
    /// It asks for a whole reply, whatever the client did.
    bool is_summary = false;
    bool asks_to_blend = false;
  };
  struct Sent {
    std::shared_ptr<UpstreamCall> leg;
    /// The client has not asked for its usage.
    bool hides_usage = false;
  };
  using Dispatch = std::function<Sent(Order order)>;

  /// The request as `compose/` takes it, with only the tools of ours that this API can have.
  static Request read(Api api, Json& body);

  /// `request` is what was read from `body`.
  Rounds(Api api, std::string id, Json body, const Request& request, compose::Settings settings,
         compose::Memory memory, Dispatch dispatch);

  HttpResponse answer();
  /// Instead: the first round's request, with the summary that is stored and no new one.
  Json first_body();

  /// Makes a request that continues a stored response continue all that the provider has of it.
  /// Returns whether that is a change.
  static bool resume_stored(const compose::Memory& memory, Json& body);

 private:
  /// The upstream's answer to a request of our own, for the client.
  struct Refusal : std::exception {
    explicit Refusal(std::shared_ptr<UpstreamCall> its_leg) : leg(std::move(its_leg)) {}
    std::shared_ptr<UpstreamCall> leg;
  };

  struct Written {
    Json body;
    ThinkingGuard::Outcome thinking;
  };

  compose::Settings with_skills_as_seen(compose::Settings settings, const Json& body,
                                        const Conversation& conversation);
  Written written(Conversation laid_out);
  compose::Summarizer summarizer();
  std::string write_summary(Conversation conversation, size_t most);
  Sent next_round(bool is_read);
  std::unique_ptr<Splicer> new_splicer() const;
  bool end_round();
  void note_stored();
  HttpResponse splice_whole(Sent sent);
  void splice_stream(Sent sent, const HttpResponse::Send& send);
  Message message_of(Json items) const;

  Api api_;
  std::string id_;
  std::string model_;
  bool stores_;
  bool continues_thread_;
  Dispatch dispatch_;
  Dispatcher dispatcher_;
  compose::Memory memory_;
  ThinkingGuard thinking_;
  compose::Composition composition_;
  Rewriter rewriter_;
  std::unique_ptr<Splicer> splicer_;
  size_t rounds_ = 0;
};

}  // namespace reprise
