#include "insight/difference.h"

#include <fmt/format.h>

#include <algorithm>
#include <ranges>
#include <set>
#include <unordered_map>
#include <utility>

#include "base/error.h"
#include "base/text.h"
#include "insight/overlap.h"
#include "insight/text_change.h"

namespace reprise::insight {
namespace {

std::set<std::string_view> tool_names(Outline outline) {
  std::set<std::string_view> names;
  for (const Slot& slot : outline) {
    if (!slot->is_tool()) break;
    names.insert(slot->name);
  }
  return names;
}

size_t count_messages(Outline outline) {
  return outline.empty() ? 0 : outline.back().owner - outline.front().owner + 1;
}

// The order of keys does not count.
bool is_same_json(const std::string& a, const std::string& b) try {
  return a.size() == b.size() && nlohmann::json(parse_json(a)) == nlohmann::json(parse_json(b));
} catch (const Error&) {
  return false;
}

bool speaks_of_summary(std::string_view start) {
  const std::string text = lowercase(start.substr(0, 400));
  if (contains_any(text, {"what did we do so far"})) return true;
  const auto asks = [&](const char* words) { return text.starts_with(words); };
  if (std::ranges::any_of(std::array{"write", "summarize ", "summarise ", "give", "make", "create",
                                     "please", "can you", "could you", "what", "how"},
                          asks))
    return false;
  return contains_any(text, {"<state_snapshot>", "<summary>"}) || text.starts_with("summary:") ||
         (contains_any(text, {"summar", "compact"}) &&
          contains_any(text, {"conversation", "session", "earlier", "previous", "so far", "history",
                              "another language model"}));
}

// As in "[earlier messages omitted]".
bool marks_gap(std::string_view whole) {
  constexpr size_t kShort = 120;
  return whole.size() <= kShort &&
         contains_any(lowercase(whole), {"truncated", "omitted", "removed", "dropped", "trimmed"});
}

// `was` and `now` start with the first pieces that differ.
class Difference {
 public:
  Difference(Outline earlier, Outline later, size_t same, const Conversation& conversation)
      : before_(later.first(same)),
        was_(earlier.subspan(same)),
        now_(later.subspan(same)),
        conversation_(conversation) {}

  Miss describe() {
    widen_removal();
    miss_.was = excerpt_at(was_[0]->text, 0);
    miss_.now = excerpt_at(now_[0]->text, 0);
    locate_owner(conversation_, now_[0], miss_);
    if (was_[0]->is_tool() || now_[0]->is_tool()) {
      describe_tools();
    } else {
      describe_messages();
    }
    return std::move(miss_);
  }

 private:
  // Where the turn after a gap starts as the first one in it did, the gap starts sooner.
  void widen_removal() {
    const auto [removed, inserted] = until_they_agree();
    while (inserted == 0 && !before_.empty() && before_.back()->is_dialogue() &&
           before_.back()->hash == was_[removed - 1]->hash) {
      before_ = before_.first(before_.size() - 1);
      was_ = {was_.data() - 1, was_.size() + 1};
      now_ = {now_.data() - 1, now_.size() + 1};
      gap_ = removed;
    }
  }

  void describe_tools() {
    const std::set<std::string_view> had = tool_names(was_);
    const std::set<std::string_view> has = tool_names(now_);
    miss_.reason = Reason::kToolsChanged;
    if (was_[0]->is_tool() && now_[0]->is_tool() && was_[0]->name == now_[0]->name) {
      describe_tool();
    } else if (had == has) {
      miss_.reason = Reason::kReordered;
      miss_.advice = fmt::format("The tool {} stands where {} did.", excerpt(now_[0]->name),
                                 excerpt(was_[0]->name));
    } else if (const auto added = std::ranges::find_if(
                   now_,
                   [&](const Slot& slot) { return slot->is_tool() && !had.contains(slot->name); });
               added != now_.end()) {
      locate_owner(conversation_, *added, miss_);
      miss_.was.clear();
      miss_.now = excerpt_at((*added)->text, 0);
      miss_.advice = fmt::format("The tool {} was added.", excerpt((*added)->name));
    } else {
      const auto gone =
          std::ranges::find_if(was_, [&](const Slot& slot) { return !has.contains(slot->name); });
      miss_.was = excerpt_at((*gone)->text, 0);
      miss_.advice = fmt::format("The tool {} was removed.", excerpt((*gone)->name));
      if (!now_[0]->is_tool())
        miss_ = {miss_.reason, Miss::Area::kTools, "tools", 0, miss_.was, "", 0, miss_.advice};
    }
  }

  void describe_tool() {
    const Tool& tool = conversation_.tools[now_[0].owner];
    const auto old_description =
        member_or<std::string>(Json::parse(was_[0]->text), "description", "");
    const std::string description = tool.description.value_or("");
    const bool in_schema = old_description == description;
    const TextChange change =
        in_schema ? compare(was_[0]->text, now_[0]->text) : compare(old_description, description);
    if (!in_schema) {
      miss_.path = tool.path + ".description";
      miss_.offset = count_characters(std::string_view(description).substr(0, change.at));
    }
    miss_.reason = is_same_json(was_[0]->text, now_[0]->text) ? Reason::kReordered : change.reason;
    if (miss_.reason == Reason::kTextChanged) miss_.reason = Reason::kToolsChanged;
    if (change.drops_value) miss_.reason = Reason::kFixApplied;
    miss_.advice = fmt::format("The {} of the tool {} changed.",
                               in_schema ? "schema" : "description", excerpt(tool.name));
  }

  void describe_messages() {
    const auto [removed, inserted] = gap_ > 0 ? std::pair(gap_, size_t{0}) : until_they_agree();
    const Piece& a = *was_[0].piece;
    const Piece& b = *now_[0].piece;
    const size_t lost_messages =
        removed < was_.size() ? was_[removed].owner - was_[0].owner : count_messages(was_);
    const size_t new_messages =
        inserted < now_.size() ? now_[inserted].owner - now_[0].owner : count_messages(now_);
    const bool is_version = removed > 0 && inserted > 0 && are_similar(a, b);
    const bool agree = removed < was_.size();
    // A summary may follow the words that every first message starts with.
    const bool has_summary =
        std::ranges::any_of(now_.first(std::min<size_t>(inserted, 3)), [&](const Slot& slot) {
          return slot->kind == Piece::Kind::kText && slot->role != Role::kTool &&
                 speaks_of_summary(
                     std::string_view(slot->text).substr(common_prefix_size(a.text, slot->text)));
        });
    miss_.reason =
        a.is_dialogue() || b.is_dialogue() ? Reason::kHistoryEdited : Reason::kTextChanged;

    if (gap_ == 0 && is_swap()) {
      miss_.reason = Reason::kReordered;
    } else if (gap_ == 0 && removed > 0 && inserted > 0 && describe_image()) {
      miss_.reason = Reason::kImageChanged;
    } else if (a.is_dialogue() && inserted == 1 && lost_messages >= 2 && marks_gap(b.text)) {
      miss_.reason = Reason::kHistoryTruncated;
    } else if (has_summary_in_system()) {
      describe_text(a.text);
      miss_.reason = Reason::kCompacted;
    } else if (a.is_dialogue() && (!is_version || (has_summary && lost_messages > 2)) &&
               inserted > 0 && lost_messages >= 2 &&
               (agree ? lost_messages > new_messages || has_summary : has_summary)) {
      miss_.reason = Reason::kCompacted;
    } else if (inserted == 0) {
      describe_removal(lost_messages);
    } else if (removed == 0 || a.kind != b.kind || a.role != b.role) {
      describe_text("");
      if (b.role == Role::kSystem && is_opening() && miss_.reason == Reason::kHistoryEdited)
        miss_.reason = Reason::kTextChanged;
    } else {
      describe_text(a.text);
    }
  }

  // False unless the texts part at an image of the earlier one, and the rest of the turn is there.
  bool describe_image() {
    const Piece& a = *was_[0].piece;
    const Piece& b = *now_[0].piece;
    const auto same_role = [](const Slot& x, const Slot& y) { return x->role == y->role; };
    if (a.images == 0 || a.role != b.role || a.kind != b.kind || now_.size() < was_.size() ||
        !std::ranges::equal(was_, now_.first(was_.size()), same_role))
      return false;
    const size_t at = common_prefix_size(a.text, b.text);
    // The line break that parts a tag from the text before it goes with the tag.
    const auto is_there = [&](const ImageTag& tag) {
      return tag.offset <= at + 1 && at < tag.offset + tag.text.size();
    };
    const std::vector<ImageTag> had = find_image_tags(a.text);
    const std::vector<ImageTag> has = find_image_tags(b.text);
    const auto old = std::ranges::find_if(had, is_there);
    const auto next = std::ranges::find_if(has, is_there);
    if (old == had.end() || b.text.find(old->text) != std::string::npos) return false;
    locate(conversation_, now_[0], std::min(old->offset, b.text.size()), miss_);
    miss_.was = old->text;
    const bool is_dropped = next == has.end() || a.text.find(next->text) != std::string::npos;
    const std::string_view rest =
        std::string_view(b.text).substr(std::min(old->offset, b.text.size()));
    miss_.now = is_dropped ? excerpt_at(rest, 0) : next->text;
    if (is_dropped) {
      miss_.advice = "An image was dropped here.";
    } else if (next->format != old->format) {
      miss_.advice =
          fmt::format("This image was re-encoded, from {} to {}.", old->format, next->format);
    } else {
      miss_.advice = "This image has other bytes: it was changed, or encoded again.";
    }
    return true;
  }

  void describe_removal(size_t messages) {
    const bool starts_message =
        before_.empty() || before_.back()->is_tool() || before_.back().owner != was_[0].owner;
    if (!was_[0]->is_dialogue() && is_opening()) {
      miss_.reason = describe_change(was_[0]->text, "").drops_value ? Reason::kFixApplied
                                                                    : Reason::kTextChanged;
      miss_.area = Miss::Area::kSystem;
    } else if (messages > 0 && starts_message &&
               (is_opening() || messages >= (replies_before() == 1 ? 2 : 4))) {
      miss_.reason = Reason::kHistoryTruncated;
    }
    miss_.advice =
        messages > 0
            ? fmt::format("{} message{} dropped here.", messages, messages == 1 ? " was" : "s were")
            : fmt::format("Its {} was left out.", was_[0]->kind == Piece::Kind::kReasoning
                                                      ? "reasoning"
                                                      : "text or a call");
  }

  void describe_text(std::string_view old_text) {
    const Slot& slot = now_[0];
    const TextChange change = compare(old_text, slot->text);
    locate(conversation_, slot, change.at, miss_);
    if (slot->kind == Piece::Kind::kCall && slot->name != was_[0]->name) return;
    if (slot->kind == Piece::Kind::kCall && is_same_json(was_[0]->text, slot->text)) {
      miss_.reason = Reason::kReordered;
    } else if (change.drops_value && (!was_[0]->is_dialogue() || !has_reply())) {
      miss_.reason = Reason::kFixApplied;
    } else if (describe_move(trim(change.removed))) {
      return;
    } else if (change.reason != Reason::kTextChanged) {
      miss_.reason = change.reason;
    } else if (!has_reply()) {
      miss_.reason = Reason::kTextChanged;
    }
  }

  // As when a reminder is taken off one message and put on the newest.
  bool describe_move(std::string_view text) {
    constexpr size_t kLeast = 12;
    constexpr size_t kEdge =
        4;  // Where the text begins is uncertain if its neighbours begin alike.
    if (text.size() < kLeast + (2 * kEdge)) return false;
    const std::string_view core =
        text.substr(kEdge, std::min<size_t>(text.size() - (2 * kEdge), 200));
    for (const Slot& slot : std::views::reverse(now_.subspan(1))) {
      if (slot->text.find(core) == std::string::npos ||
          std::ranges::any_of(was_, [&](const Slot& old) { return old->hash == slot->hash; }))
        continue;
      miss_.advice =
          fmt::format("The text {} moved from here to {}.", dump_json(excerpt_at(text, 0)),
                      conversation_.messages[slot.owner].path);
      return true;
    }
    return false;
  }

  TextChange compare(std::string_view was, std::string_view now) {
    const TextChange change = describe_change(was, now);
    miss_.was = excerpt_at(was, change.at);
    miss_.now = excerpt_at(now, change.at);
    return change;
  }

  // The system prompt has changed where it speaks of a summary, and the first turn is gone.
  bool has_summary_in_system() const {
    constexpr size_t kNear = 200;
    if (was_[0]->is_dialogue() || now_[0]->is_dialogue() || was_.size() < 4) return false;
    const std::string_view text = now_[0]->text;
    const size_t at = common_prefix_size(was_[0]->text, text);
    return (speaks_of_summary(text.substr(at)) ||
            speaks_of_summary(text.substr(at - std::min(at, kNear)))) &&
           std::ranges::none_of(now_,
                                [&](const Slot& slot) { return slot->hash == was_[1]->hash; });
  }

  size_t replies_before() const {
    std::set<uint32_t> replies;
    for (const Slot& slot : before_) {
      if (slot->role == Role::kAssistant) replies.insert(slot.owner);
    }
    return replies.size();
  }

  bool is_opening() const { return replies_before() == 0; }

  bool has_reply() const {
    return !is_opening() || std::ranges::any_of(now_, [](const Slot& slot) {
      return slot->role == Role::kAssistant;
    });
  }

  // Whether both requests start with the same pieces, in another order.
  bool is_swap() const {
    uint64_t balance = 0;
    for (size_t at = 0; at < std::min(was_.size(), now_.size()); ++at) {
      balance += was_[at]->hash - now_[at]->hash;
      if (balance == 0) return true;
    }
    return false;
  }

  // How many pieces of each come before they agree again. Agents repeat themselves, so a piece that
  // each has only once is the surest sign.
  std::pair<size_t, size_t> until_they_agree() const {
    struct Seen {
      size_t first = 0;
      size_t in_was = 0;
      size_t in_now = 0;
    };
    std::unordered_map<uint64_t, Seen> seen;
    for (size_t index = 0; index < was_.size(); ++index)
      ++seen.try_emplace(was_[index]->hash, index).first->second.in_was;
    for (const Slot& slot : now_) ++seen[slot->hash].in_now;
    for (const bool only_once : {true, false}) {
      for (size_t inserted = 0; inserted < now_.size(); ++inserted) {
        const auto [first, in_was, in_now] = seen[now_[inserted]->hash];
        if (in_was == 0 || (only_once && in_was + in_now > 2)) continue;
        size_t removed = first;
        for (; removed > 0 && inserted > 0 && was_[removed - 1]->hash == now_[inserted - 1]->hash;
             --removed)
          --inserted;
        return {removed, inserted};
      }
    }
    return {was_.size(), now_.size()};
  }

  Outline before_;
  Outline was_;
  Outline now_;
  const Conversation& conversation_;
  size_t gap_ = 0;  // The pieces that were removed, if the gap has been widened.
  Miss miss_;
};

}  // namespace

std::optional<Miss> first_difference(Outline earlier, Outline later,
                                     const Conversation& conversation) {
  const size_t same = common_start(earlier, later).pieces;
  if (same == std::min(earlier.size(), later.size())) return std::nullopt;
  return Difference(earlier, later, same, conversation).describe();
}

std::optional<Miss> first_difference(const Json& earlier, const Json& later) {
  for (const Json* settings : {&later, &earlier}) {
    for (const auto& [path, ignored] : settings->items()) {
      const Json& was = member(earlier, path);
      const Json& now = member(later, path);
      if (was == now) continue;
      const auto shown = [](const Json& value) {
        return value.is_null() ? "" : value.get<std::string>();
      };
      return Miss{Reason::kSettingChanged, Miss::Area::kSettings, path, 0, shown(was), shown(now)};
    }
  }
  return std::nullopt;
}

}  // namespace reprise::insight
