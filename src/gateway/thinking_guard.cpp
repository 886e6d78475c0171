#include "gateway/thinking_guard.h"

#include <algorithm>
#include <map>
#include <ranges>
#include <utility>
#include <vector>

#include "base/digest.h"
#include "protocol/events.h"
#include "protocol/upstream/rewrite.h"
#include "protocol/upstream/thinking.h"

namespace reprise {
namespace {

using Binding = ThinkingGuard::Binding;

std::string binding_key(std::string_view signature) {
  return "thinking " + sha256_hex(signature);
}

struct ThinkingBlock {
  std::string key;
  size_t turn = 0;
  size_t message = 0;
  size_t part = 0;
  bool is_kept = false;
};

// Where a request's turns and signed thinking are.
struct ThinkingOutline {
  explicit ThinkingOutline(const Json& messages) {
    for (size_t at = 0; at < messages.size(); ++at) {
      const bool is_reply = member(messages[at], "role") == "assistant";
      if (!std::exchange(ends_in_reply, is_reply) && is_reply) turn_starts.push_back(at);
      const Json& content = member(messages[at], "content");
      for (size_t part = 0; is_reply && content.is_array() && part < content.size(); ++part) {
        if (const std::string_view signature = signature_of(content[part]); !signature.empty())
          blocks.push_back({binding_key(signature), turn_starts.size() - 1, at, part});
      }
    }
    if (!ends_in_reply) turn_starts.push_back(messages.size());
  }

  /// The index of each turn's first message. The last turn is the one that is asked for.
  std::vector<size_t> turn_starts;
  std::vector<ThinkingBlock> blocks;
  bool ends_in_reply = false;
};

}  // namespace

class ThinkingGuard::Replay {
 public:
  Replay(ThinkingGuard& guard, Json& messages, std::span<const std::string> layouts)
      : guard_(guard), messages_(messages), layouts_(layouts), outline_(messages) {}

  Outcome run(const std::string& values) {
    const size_t settled = keep_bound();
    keep_unbound(settled, !values.empty() || !values_.empty());
    Outcome outcome{.next = next_binding()};
    const size_t turn = outline_.turn_starts.size() - 1;
    const bool is_repeat = !values_.empty() && values_.rbegin()->second == values;
    // Nothing can be put before a reply that is begun, once it has thinking.
    const bool is_closed = last_kept() != nullptr && last_kept()->turn == turn;
    if (!values.empty() && !is_repeat && !is_closed) {
      outcome.next.values = values_[turn] = values;
      outcome.ends_in_values = true;
    }
    for (const auto& [at, text] : values_) {
      if (const size_t start = outline_.turn_starts[at]; start > 0)
        append_text_block(messages_[start - 1]["content"], text);
    }
    outcome.dropped_blocks = drop_the_rest();
    return outcome;
  }

 private:
  const std::string& layout_at(size_t turn) const {
    return layouts_[std::min(turn, layouts_.size() - 1)];
  }

  // The newest block whose layout is unchanged vouches for those that went up before it, and for no
  // others: a block that was once left out may not come back. Returns how many blocks that settles.
  size_t keep_bound() {
    for (size_t at = outline_.blocks.size(); at-- > 0;) {
      const ThinkingBlock& block = outline_.blocks[at];
      const Binding* binding = guard_.find(block.key);
      if (binding == nullptr || binding->layout != layout_at(block.turn)) continue;
      if (keep_chain(at, binding)) return at + 1;
      for (ThinkingBlock& any : outline_.blocks) any.is_kept = false;
      values_.clear();
      break;
    }
    return 0;
  }

  // False if a binding has been lost, and with it perhaps some values.
  bool keep_chain(size_t newest, const Binding* binding) {
    std::span earlier = std::span(outline_.blocks).first(newest);
    size_t turn = outline_.blocks[newest].turn;
    outline_.blocks[newest].is_kept = true;
    for (; binding != nullptr; binding = guard_.find(binding->previous)) {
      if (!binding->values.empty()) values_[turn] = binding->values;
      if (binding->follows_unbound) {
        for (ThinkingBlock& block : earlier) block.is_kept = true;
      }
      // A client may drop the turns that the provider has compacted.
      if (binding->previous.empty() || binding->turns_back > turn) return true;
      turn -= binding->turns_back;
      while (!earlier.empty() && earlier.back().key != binding->previous)
        earlier = earlier.first(earlier.size() - 1);
      // Where the client has removed a block, all before it go too, or there would be a gap.
      if (earlier.empty()) continue;
      earlier.back().is_kept = true;
      earlier = earlier.first(earlier.size() - 1);
    }
    return false;
  }

  // Thinking with no binding came by another way, or its binding has expired. It is valid if the
  // gateway has put nothing before it, which nobody can tell of a client that sends values.
  void keep_unbound(size_t first, bool has_values) {
    bool has_gap = false;
    for (ThinkingBlock& block : std::span(outline_.blocks).subspan(first)) {
      const bool is_untouched = !has_values && !has_gap && layout_at(block.turn).empty();
      block.is_kept = guard_.find(block.key) == nullptr && (is_untouched || !guard_.model_binds_);
      has_gap |= !block.is_kept;
    }
  }

  const ThinkingBlock* last_kept() const {
    const auto newest_first = std::views::reverse(outline_.blocks);
    const auto last = std::ranges::find_if(newest_first, &ThinkingBlock::is_kept);
    return last == newest_first.end() ? nullptr : &*last;
  }

  Binding next_binding() const {
    const size_t turn = outline_.turn_starts.size() - 1;
    Binding next{.layout = layout_at(turn)};
    if (const ThinkingBlock* last = last_kept()) {
      next.follows_unbound = guard_.find(last->key) == nullptr;
      if (!next.follows_unbound) next.previous = last->key;
      next.turns_back = turn - last->turn;
    }
    return next;
  }

  size_t drop_the_rest() {
    size_t dropped = 0;
    for (const ThinkingBlock& block : std::views::reverse(outline_.blocks)) {
      if (block.is_kept) continue;
      ++dropped;
      Json& content = messages_[block.message]["content"];
      content.erase(block.part);
      // The provider takes no empty message.
      if (content.empty()) messages_.erase(block.message);
    }
    return dropped;
  }

  ThinkingGuard& guard_;
  Json& messages_;
  std::span<const std::string> layouts_;
  ThinkingOutline outline_;
  std::map<size_t, std::string> values_;  // By the turn that they stand before.
};

bool ThinkingGuard::knows(const compose::Memory& memory, std::string_view text) {
  // A tool's input may have a key of that name too.
  constexpr size_t kMostTried = 4;
  return std::ranges::any_of(last_signatures(text, kMostTried), [&](const std::string& signature) {
    return memory.find(binding_key(signature)).has_value();
  });
}

ThinkingGuard::ThinkingGuard(compose::Memory memory, std::string_view model)
    : memory_(std::move(memory)), model_binds_(binds_thinking(model)) {}

const Binding* ThinkingGuard::find(const std::string& key) {
  const auto [entry, is_new] = found_.try_emplace(key);
  std::optional<Binding>& binding = entry->second;
  if (const std::optional<Json> stored = is_new ? memory_.find(key) : std::nullopt)
    binding = stored->get<Binding>();
  return binding ? &*binding : nullptr;
}

std::optional<Binding> ThinkingGuard::newest_binding(const Json& body) {
  const ThinkingOutline outline(member(body, "messages"));
  for (const ThinkingBlock& block : std::views::reverse(outline.blocks)) {
    if (const Binding* binding = find(block.key)) return *binding;
  }
  return std::nullopt;
}

ThinkingGuard::Outcome ThinkingGuard::prepare(Json& body, std::span<const std::string> layouts,
                                              const std::string& values) {
  return Replay(*this, body["messages"], layouts).run(values);
}

std::function<bool(const Json&)> ThinkingGuard::recorder(Binding first,
                                                         std::function<Json()> skills) const {
  // The reply's own name for its model counts, since the request's may be an alias.
  return [memory = memory_, next = std::move(first), skills = std::move(skills),
          binds = false](const Json& reply) mutable {
    const Json& model = member(reply_in(reply), "model");
    if (model.is_string()) binds = binds_thinking(model.get_ref<const std::string&>());
    const auto record = [&](const Json& block) {
      if (!binds || signature_of(block).empty()) return;
      if (next.skills.is_null()) next.skills = skills();
      std::string key = binding_key(signature_of(block));
      memory.add(key, next);
      next = {.layout = next.layout, .previous = std::move(key), .skills = next.skills};
    };
    for (const Json& block : member(reply, "content")) record(block);
    for (const char* key : {"content_block", "delta"}) record(member(reply, key));
    return !next.skills.is_null();
  };
}

}  // namespace reprise
