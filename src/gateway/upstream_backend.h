#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "gateway/thinking_guard.h"
#include "gateway/upstream_call.h"
#include "protocol/upstream/deferred_tools.h"
#include "protocol/upstream/rewrite.h"
#include "protocol/upstream/splicer.h"
#include "serving/tool_loop.h"

namespace reprise {

/// A body that the gateway has rewritten or made, and what it is for.
struct UpstreamRequest {
  Json body;
  bool has_volatile_suffix = false;
  /// What the layout has done, for the request's record.
  Json layout;
  /// Only the first round has the client's request id.
  bool is_first = false;
  /// The gateway reads the reply, which must then not be compressed.
  bool is_read = false;
  /// A summary is never streamed, whatever the client has asked for.
  bool is_summary = false;
  bool asks_to_blend = false;
};

/// The tool loop's back end at a gateway. It writes each round's layout into the client's own JSON,
/// and splices the rounds' replies into one. Failures throw RequestError.
class UpstreamBackend final : public ToolLoop::Backend,
                              public std::enable_shared_from_this<UpstreamBackend> {
 public:
  using Send = std::function<std::shared_ptr<UpstreamCall>(UpstreamRequest request)>;

  /// The request as `compose/` takes it, with only the tools of ours that this API can have.
  static Request read(Api api, Json& body);

  /// Makes a request that continues a stored response continue all that the provider has of it.
  /// Returns whether that is a change.
  static bool resume_stored(const compose::Memory& memory, Json& body);

  /// `request` is what `read` has made of `body`.
  UpstreamBackend(Api api, std::string id, Json body, const Request& request,
                  compose::Settings settings, compose::Memory memory, Send send);

  /// Runs the loop, for a stream within the response. `store` may be null.
  HttpResponse respond(SemanticCache::StoreReply store);
  /// For a route that gives no reply: the first round's body, with no summary but a stored one.
  Json first_body();

 private:
  /// Carries the upstream's refusal of a summary or a later round to the client.
  struct Refusal : std::exception {
    explicit Refusal(std::shared_ptr<UpstreamCall> refused) : call(std::move(refused)) {}
    std::shared_ptr<UpstreamCall> call;
  };

  struct Rewritten {
    Json body;
    ThinkingGuard::Outcome thinking;
  };

  compose::Summarizer summarizer() override;
  void start_round(Request request, size_t index) override;
  std::optional<ToolLoop::Round> finish_round() override;
  std::vector<Message> visible_replies() override;

  compose::Settings with_skills_as_seen(compose::Settings settings, const Json& body,
                                        const Conversation& conversation);
  Rewritten rewrite(Conversation laid_out);
  std::string write_summary(Conversation conversation, size_t most);
  bool is_spliced() const;
  std::unique_ptr<Splicer> new_splicer() const;
  bool splice_events();
  bool run_loop();
  void note_stored();
  Message message_of(Json items) const;

  Api api_;
  std::string id_;
  std::string model_;
  bool provider_stores_;
  bool continues_thread_;
  Send send_;
  DeferredToolProxy deferred_tools_;
  compose::Memory memory_;
  ThinkingGuard thinking_;
  ToolLoop loop_;
  compose::Composition& composition_ = loop_.composition();
  Rewriter rewriter_;
  std::unique_ptr<Splicer> splicer_;
  std::shared_ptr<UpstreamCall> call_;  // Of the current round.
  HttpResponse::Send to_client_;        // Is set while a stream is spliced.
  SemanticCache::StoreReply store_;
  std::string earlier_text_;  // What the rounds before this one have said, for `store_`.
};

}  // namespace reprise
