#include "insight/diagnosis.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <tuple>
#include <utility>

#include "base/digest.h"
#include "insight/advice.h"
#include "insight/difference.h"
#include "insight/history_format.h"
#include "insight/overlap.h"
#include "insight/subagent.h"
#include "insight/text_change.h"
#include "insight/title.h"

namespace reprise::insight {
namespace {

constexpr size_t kBytesAToken = 4;

Conversation as_conversation(const Prompt& raw) {
  const auto* text = std::get_if<std::string>(&raw);
  Message message{.role = Role::kUser, .path = "prompt"};
  message.content =
      text != nullptr ? *text : fmt::format("{}", fmt::join(std::get<Tokens>(raw), " "));
  return {{std::move(message)}};
}

// The settings in a form that is short enough to keep, and different wherever the values are.
Json brief_settings(Json settings, const Conversation& conversation) {
  if (!conversation.effort.empty()) settings.emplace(conversation.effort_path, conversation.effort);
  if (!conversation.template_variables.empty())
    settings["chat_template_kwargs"] = conversation.template_variables;
  for (Json& value : settings) {
    const std::string text = dump_json(value);
    const std::string shown = excerpt_at(text, 0);
    value = shown == text ? text : fmt::format("{} ({:x})", shown, quick_hash(bytes_of(text)));
  }
  return settings;
}

// Whether the first difference is reasoning that the client has left out, with a user's message
// after it.
bool omits_old_reasoning(Outline earlier, Outline later) {
  const size_t same = common_start(earlier, later).pieces;
  return same < std::min(earlier.size(), later.size()) &&
         earlier[same]->kind == Piece::Kind::kReasoning &&
         later[same]->kind != Piece::Kind::kReasoning && later.back()->role == Role::kUser;
}

// Whether a difference between two conversations loses enough to speak of. Their openings do
// differ, such as by a project's name, and only what changes by itself is always a mistake, unless
// it is in the question.
bool is_notable(Reason reason, bool in_question, size_t lost_bytes, size_t total_bytes) {
  constexpr size_t kLine = 64;
  constexpr size_t kParagraph = 256;
  constexpr size_t kPage = 2000;
  if (!in_question && (reason == Reason::kTimestamp || reason == Reason::kIdentifier ||
                       reason == Reason::kFixApplied))
    return lost_bytes >= kLine;
  return lost_bytes >= std::clamp(total_bytes / 10, kParagraph, kPage);
}

}  // namespace

// One request among its relatives.
class Diagnoser::Case {
 public:
  /// A change that the client has made, and the request that shows it.
  struct Change {
    const Branch* earlier = nullptr;
    bool same_conversation = false;
    std::optional<Miss> miss;
    size_t repeated_bytes = 0;
    /// Greater where `earlier` is likelier to have been meant. Of equals, the newest
    /// counts.
    std::tuple<size_t, bool, bool, size_t, size_t> likeness;
  };

  Case(Diagnoser& diagnoser, const Sighting& sighting, bool as_sent)
      : raw(std::holds_alternative<Conversation>(sighting.prompt)
                ? Conversation()
                : as_conversation(sighting.prompt)),
        conversation(raw.messages.empty() ? std::get<Conversation>(sighting.prompt) : raw),
        history_(diagnoser.history_),
        sighting_(sighting) {
    own.scope = quick_hash(bytes_of(sighting.scope), diagnoser.secret_);
    own.owner = sighting.owner;
    own.settings = brief_settings(sighting.settings, conversation);
    own.root = as_sent ? quick_hash(bytes_of(dump_json(own.settings)), own.scope) : own.scope;
    own.slots = history_.pool().outline(conversation, own.scope, as_sent);
    total_bytes = weight_of(own.slots);
    relatives = history_.relatives(own.scope, own.root, own.slots);
    for (const Branch* branch : relatives.all) {
      if (branch->root == own.root)
        known_bytes = std::max(known_bytes, common_start(branch->slots, own.slots).bytes);
    }
    const auto is_reply = [](const Slot& slot) { return slot->role == Role::kAssistant; };
    if (relatives.continued != nullptr || std::ranges::any_of(own.slots, is_reply)) return;
    for (const auto has_started : {delegates_to, has_subagents_tools}) {
      if (parent_ != nullptr) break;
      parent_ = history_.find_recent(
          own.scope, [&](const Branch& branch) { return has_started(branch.slots, own.slots); });
    }
  }

  Change find_change() const {
    if (const Branch* continued = relatives.continued) return changed_reply(*continued);
    Change best;
    for (const Branch* branch : relatives.all) {
      Change change = change_from(*branch);
      const auto rank = [](const Change& one) {
        return std::tuple(one.same_conversation, one.same_conversation || one.miss, one.likeness,
                          one.earlier->number);
      };
      if (best.earlier == nullptr || rank(change) > rank(best)) best = std::move(change);
    }
    return best;
  }

  Diagnosis conclude(const Change& change, std::optional<Miss> miss, size_t prompt_tokens,
                     size_t cached_tokens) {
    constexpr size_t kMostSteps = 16;
    const Branch* earlier = change.earlier;
    own.conversation = change.same_conversation ? earlier->conversation : sighting_.id;
    const bool is_related =
        earlier != nullptr && (change.same_conversation || miss || cached_tokens > 0);
    Diagnosis diagnosis{own.conversation, is_related ? earlier->last().id : "", prompt_tokens,
                        cached_tokens};
    diagnosis.compared = earlier != nullptr;
    if (!change.same_conversation && !std::holds_alternative<Tokens>(sighting_.prompt))
      diagnosis.title = title_of(conversation);
    if (!change.same_conversation && parent_ != nullptr) diagnosis.parent = parent_->conversation;
    if (miss) {
      own.missed_at = fmt::format("{} {}", reason_name(miss->reason), miss->path);
      own.misses =
          1 + (earlier != nullptr && earlier->missed_at == own.missed_at ? earlier->misses : 0);
      add_advice(*miss, own.misses);
      if (earlier != nullptr && !is_listed(earlier->owner)) remove_earlier_text(*miss);
      diagnosis.miss = std::move(miss);
    }
    if (relatives.continued != nullptr) own.steps = relatives.continued->steps;
    if (own.steps.size() == kMostSteps) own.steps.erase(own.steps.begin());
    own.steps.push_back({sighting_.id, own.slots.size(), prompt_tokens});
    for (const Message& message : conversation.messages) {
      for (const CacheMarker& marker : message.markers)
        own.marked_seconds = std::max(own.marked_seconds, marker.seconds);
    }
    if (sighting_.reply)
      history_.pool().add_message(*sighting_.reply, conversation.messages.size(), own.scope,
                                  own.slots);
    history_.add(std::move(own));
    return diagnosis;
  }

  Conversation raw;  // Stands in for a prompt of raw text or tokens.
  const Conversation& conversation;
  Branch own;
  History::Relatives relatives;
  size_t total_bytes = 0;
  /// Its longest prefix that an earlier request had.
  size_t known_bytes = 0;

 private:
  // A client may send any reply in place of ours. Only a version of ours was meant to hit.
  Change changed_reply(const Branch& earlier) const {
    Change change{&earlier, true};
    const CommonStart start = common_start(earlier.slots, own.slots);
    const Outline ours = Outline(earlier.slots).subspan(start.pieces);
    const Outline theirs = Outline(own.slots).subspan(start.pieces);
    if (theirs.empty() || theirs[0]->role != Role::kAssistant) return change;
    const bool is_version = std::ranges::any_of(ours, [&](const Slot& slot) {
      const bool same_call = slot->kind == Piece::Kind::kCall && slot->name == theirs[0]->name;
      const bool is_long = slot->text.size() >= theirs[0]->text.size() / 2;
      return same_call || (is_long && are_similar(*slot.piece, *theirs[0].piece));
    });
    if (!is_version) return change;
    change.miss = first_difference(earlier.slots, own.slots, conversation);
    change.repeated_bytes = overlap(earlier.slots, own.slots, known_bytes).repeated;
    if (change.miss && change.miss->reason == Reason::kHistoryEdited &&
        change.repeated_bytes == 0 && !are_similar(*ours[0].piece, *theirs[0].piece))
      change.miss.reset();
    return change;
  }

  Change change_from(const Branch& earlier) const {
    const Outline was = earlier.request();
    const CommonStart start = common_start(was, own.slots);
    const Overlap shared = overlap(was, own.slots, known_bytes);
    Change change{&earlier, shared.same_conversation, std::nullopt, shared.repeated};
    constexpr size_t kGrades = 10;
    change.likeness = {
        start.pieces, shared.has_all, shared.has_newest, shared.same_dialogue,
        ((kGrades * shared.shared) + (total_bytes / 2)) / std::max<size_t>(total_bytes, 1)};
    if (earlier.root != own.root) {
      change.same_conversation |= start.pieces == was.size();
      change.repeated_bytes += start.bytes - std::min(start.bytes, known_bytes);
      change.miss = first_difference(earlier.settings, own.settings);
    } else {
      change.miss = first_difference(was, own.slots, conversation);
    }
    // Another request has had all that the two have in common, and their difference too.
    const bool is_passed = change.repeated_bytes == 0 && start.pieces < own.slots.size() &&
                           known_bytes >= weight_of(Outline(own.slots).first(start.pieces + 1));
    if (known_bytes == total_bytes || is_passed) {
      change.miss.reset();
      change.same_conversation &= !is_passed;
    }
    if (!change.miss) return change;
    if (change.miss->reason == Reason::kCompacted && start.pieces > 0 &&
        total_bytes < weight_of(was))
      change.same_conversation = true;
    if (!change.same_conversation &&
        (has_subagents_tools(was, own.slots) ||
         (parent_ != nullptr && change.miss->reason == Reason::kToolsChanged) ||
         !is_notable(change.miss->reason, start.pieces + 1 == own.slots.size(),
                     change.repeated_bytes, total_bytes)))
      change.miss.reset();
    return change;
  }

  History& history_;
  const Sighting& sighting_;
  const Branch* parent_ = nullptr;
};

void Diagnosis::fill(Record& record) && {
  record.conversation = std::move(conversation);
  record.earlier = std::move(earlier);
  record.miss = std::move(miss);
  record.compared = compared;
  record.title = std::move(title);
  record.parent = std::move(parent);
}

Diagnoser::Diagnoser(size_t most_bytes) : secret_(random_bits()), history_(most_bytes) {}

Diagnosis Diagnoser::estimate(const Sighting& sighting, Logged logged) {
  Case seen(*this, sighting, true);
  const size_t total = logged.prompt_tokens.value_or(ceil_div(seen.total_bytes, kBytesAToken));
  const auto tokens_in = [&](size_t bytes) {
    return bytes * total / std::max<size_t>(seen.total_bytes, 1);
  };
  Case::Change change = seen.find_change();
  if (change.miss) {
    change.miss->lost_tokens = std::max<size_t>(
        std::min(tokens_in(change.repeated_bytes), change.earlier->last().prompt_tokens), 1);
  }
  if (!change.miss) change.miss = std::move(logged.unused);
  if (change.miss && change.miss->path.empty())
    locate_owner(seen.conversation, seen.own.slots.front(), *change.miss);
  return seen.conclude(change, change.miss, total, tokens_in(seen.known_bytes));
}

Diagnosis Diagnoser::diagnose(const Sighting& sighting, CacheFacts facts) {
  Case seen(*this, sighting, false);
  if (seen.own.slots.empty()) return {sighting.id};
  const Served served{seen.conversation, seen.own.slots, facts};
  const Case::Change change = seen.find_change();
  const Branch* earlier = change.earlier;

  std::optional<Miss> miss;
  const auto consider = [&](std::optional<Miss> other) {
    if (other && (!miss || other->lost_tokens > miss->lost_tokens)) miss = std::move(other);
  };
  if (change.miss) {
    // The template may not show the change, or another request may have had it already.
    const size_t had = earlier == seen.relatives.continued ? earlier->tokens.size()
                                                           : earlier->last().prompt_tokens;
    const size_t new_bytes =
        seen.total_bytes - std::min(seen.total_bytes, seen.known_bytes + change.repeated_bytes);
    const size_t lost = std::min(served.lost_tokens(new_bytes), had);
    if (common_prefix(earlier->tokens, facts.prompt()) < had &&
        facts.cached_tokens + 1 < facts.prompt_tokens) {
      miss = change.miss;
      miss->lost_tokens = std::max<size_t>(lost, 1);
      if (facts.drops_reasoning && miss->reason == Reason::kHistoryEdited &&
          omits_old_reasoning(earlier->slots, seen.own.slots))
        miss->reason = Reason::kTemplate;
    }
  }
  if (!miss && earlier != nullptr) {
    std::optional<Miss> rewritten = served.rewrite(*earlier, earlier == seen.relatives.continued);
    if (std::optional<Miss> setting = first_difference(earlier->settings, seen.own.settings);
        rewritten && setting) {
      setting->lost_tokens = rewritten->lost_tokens;
      rewritten = std::move(setting);
    }
    consider(std::move(rewritten));
  }
  for (const Branch* branch : seen.relatives.all) consider(served.eviction(*branch));
  if (!miss) consider(served.missing_checkpoint());

  const size_t prompt_tokens = std::min(facts.prompt_tokens, facts.lasting_tokens);
  const size_t cached_tokens = facts.cached_tokens;
  seen.own.ended_ms = facts.ended_ms;
  facts.tokens.resize(std::min(facts.tokens.size(), facts.lasting_tokens));
  seen.own.tokens = std::move(facts.tokens);
  return seen.conclude(change, std::move(miss), prompt_tokens, cached_tokens);
}

std::vector<Owner> Diagnoser::deletable_owners() const {
  std::vector<Owner> owners;
  history_.for_each([&](const Branch& branch) {
    if (is_deletable(branch.owner)) owners.push_back(branch.owner);
  });
  return owners;
}

Json Diagnoser::save() const {
  Json saved = encode_history(history_);
  saved["secret"] = secret_;
  return saved;
}

void Diagnoser::restore(const Json& saved) {
  secret_ = saved.at("secret");
  decode_history(saved, history_);
}

Comparison Diagnoser::compare(const Sighting& sighting, TokenSpan prompt,
                              const std::string& earlier_id) {
  const Case seen(*this, sighting, false);
  const Branch* earlier = history_.with_step(seen.own.scope, earlier_id);
  if (earlier == nullptr) return {};
  const auto step = std::ranges::find(earlier->steps, earlier_id, &Branch::Step::id);
  if (step == earlier->steps.end()) return {};
  Comparison comparison{true, step->prompt_tokens};
  const size_t same = common_prefix(earlier->tokens, prompt);
  if (same >= std::min(step->prompt_tokens, prompt.size())) return comparison;
  comparison.miss = first_difference(Outline(earlier->slots).first(step->pieces), seen.own.slots,
                                     seen.conversation);
  if (!comparison.miss) comparison.miss = first_difference(earlier->settings, seen.own.settings);
  if (comparison.miss)
    comparison.miss->lost_tokens = std::min(step->prompt_tokens, prompt.size()) - same;
  return comparison;
}

}  // namespace reprise::insight
