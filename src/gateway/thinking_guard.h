#pragma once

#include <cstddef>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>

#include "compose/memory.h"

namespace reprise {

/// Keeps signed thinking valid in one Messages request that is laid out.
///
/// The provider takes a thinking block back only after the prompt that it followed, and with no gap
/// in the thinking before it. So what the gateway had put into that prompt is stored under the
/// block's signature. Its volatile values go up again, and a block whose layout has changed is left
/// out. The client's own edits are the provider's to judge.
class ThinkingGuard {
 public:
  /// What the gateway had put before a thinking block. A turn is a run of assistant messages.
  struct Binding {
    /// From `Rewriter::layout_digests`.
    std::string layout;
    /// The volatile values that stood just before the block's turn, or empty.
    std::string values;
    /// The key of the thinking block before it, or empty, and how many turns earlier that was.
    std::string previous;
    size_t turns_back = 0;
    /// The thinking before it went up as the client had sent it, and has no bindings.
    bool follows_unbound = false;
    /// From `compose::save_skills`.
    Json skills;

    // The names are stored.
    NLOHMANN_DEFINE_TYPE_INTRUSIVE(Binding, layout, values, previous, turns_back, follows_unbound,
                                   skills)
  };

  struct Outcome {
    /// The binding for the first thinking block of the reply.
    Binding next;
    size_t dropped_blocks = 0;
    /// The last part of the input is this request's volatile values.
    bool ends_in_values = false;
  };

  /// Whether a request's text has recent thinking that followed a layout. The text is not parsed.
  static bool knows(const compose::Memory& memory, std::string_view text);

  ThinkingGuard(compose::Memory memory, std::string_view model);

  /// The binding of a request's newest thinking block that has one.
  std::optional<Binding> newest_binding(const Json& body);

  /// Takes a body that is laid out but for its volatile `values`. Adds those and the earlier ones,
  /// and removes the thinking that would be refused. `layouts` is from `Rewriter::layout_digests`.
  Outcome prepare(Json& body, std::span<const std::string> layouts, const std::string& values);

  /// A function for each event of the reply, or for the whole of it, which stores the bindings of
  /// its thinking. It returns whether it has stored any, and must see a signature before the
  /// client does. `skills` is called at most once.
  std::function<bool(const Json&)> recorder(Binding first, std::function<Json()> skills) const;

 private:
  class Replay;

  /// Null if no binding is stored under `key`.
  const Binding* find(const std::string& key);

  compose::Memory memory_;
  bool model_binds_;
  std::unordered_map<std::string, std::optional<Binding>> found_;
};

}  // namespace reprise
