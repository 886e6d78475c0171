#include "compose/compactor.h"

#include <algorithm>
#include <ranges>
#include <set>
#include <utility>

#include "base/digest.h"
#include "base/error.h"
#include "base/text.h"

namespace reprise::compose {
namespace {

constexpr const char* kSummaryInstructions =
    "Summarise our conversation so far, so that it can go on from the summary alone. Keep the "
    "goals, decisions, names, numbers and open tasks, and what any earlier summary says of them.";

// Of the room for the dialogue, the recent turns take a quarter and the summary an eighth at most.
constexpr size_t kRecentShare = 4;
constexpr size_t kSummaryShare = 8;

}  // namespace

Compactor::Compactor(const Frame& frame, std::span<const Message> dialogue,
                     const Compaction& options, const Summarizer& summarizer, const Memory& memory)
    : frame_(frame),
      dialogue_(dialogue),
      options_(options),
      summarizer_(summarizer),
      memory_(memory),
      ceiling_(summarizer.context - (summarizer.context / kSummaryShare)),
      threshold_(std::min(options.threshold.value_or(ceiling_), ceiling_)) {
  // The system prompt and tools are left out, or each change to them would cost all summaries.
  keys_.push_back(
      sha256_hex(dump_json({"summary", summarizer.name, threshold_, options.instructions})));
  for (const Message& message : dialogue) {
    std::string key = keys_.back();
    for (const Document& document : message.extras.documents) key += sha256_hex(document.text);
    keys_.push_back(key_after(key, message));
  }
  recall();
}

void Compactor::recall() {
  memory_.expect(keys_);
  for (size_t end = dialogue_.size(); end > done_; --end) {
    if (end < dialogue_.size() && dialogue_[end].role != Role::kAssistant) continue;
    if (const std::optional<Json> stored = memory_.find(keys_[end])) {
      cut_ = {stored->at("first"), std::nullopt, stored->at("skills"), stored->at("summary"),
              stored->at("rules")};
      if (stored->contains("task")) cut_.task = stored->at("task").get<size_t>();
      done_ = end;
      return;
    }
  }
}

void Compactor::run() {
  while (const std::optional<Step> step = next_step()) {
    take(*step, false);
    Json stored = {{"first", cut_.first},
                   {"skills", cut_.skills},
                   {"summary", cut_.summary},
                   {"rules", cut_.rules}};
    if (cut_.task) stored["task"] = *cut_.task;
    memory_.add(keys_[step->end], stored);
  }
  if (options_.mode != Compaction::Mode::kNow) return;
  const size_t all = dialogue_.size();
  const bool awaits_results = all > 0 && !dialogue_.back().tool_calls.empty();
  if (cut_.first < all && (!awaits_results || !boundaries(all).empty())) {
    const size_t size = tokens(cut_, all);
    take({all, size - std::min(size, frame_tokens())}, !awaits_results);
  } else if (cut_.first == 0) {
    throw RequestError(Fault::kInvalid, "messages", "there is nothing to summarise yet");
  }
}

std::optional<Compactor::Step> Compactor::next_step() const {
  constexpr size_t kLeastRoom = 128;
  const size_t all = dialogue_.size();
  if (done_ == all) return std::nullopt;
  const size_t size = tokens(cut_, all);
  if (size <= threshold_) return std::nullopt;
  // A frame that nearly fills the threshold would have each turn compacted.
  const size_t base = frame_tokens();
  const size_t limit = std::min(std::max(threshold_, base + (threshold_ / kRecentShare)), ceiling_);
  const std::vector<size_t> cuts = boundaries(all);
  if (size <= limit || limit < base + kLeastRoom || cuts.empty()) return std::nullopt;

  std::vector<size_t> requests;
  for (size_t end = std::max(done_, cuts.front()) + 1; end < all; ++end) {
    if (dialogue_[end].role == Role::kAssistant) requests.push_back(end);
  }
  const auto first_over = std::ranges::partition_point(
      requests, [&](size_t end) { return tokens(cut_, end) <= limit; });
  return Step{first_over == requests.end() ? all : *first_over, limit - base};
}

void Compactor::take(const Step& step, bool may_keep_nothing) {
  Cut next = choose_cut(step, may_keep_nothing);
  next.skills = skills_to_keep(next.first, step.room);
  next.rules = rules_to_keep(next.first, step.room);
  next.summary = summarize(next.first, step.room);
  cut_ = std::move(next);
  done_ = step.end;
}

Compactor::Cut Compactor::choose_cut(const Step& step, bool may_keep_nothing) const {
  const size_t most = frame_tokens() + (step.room / kRecentShare);
  const auto is_turn = [&](size_t at) { return dialogue_[at].role == Role::kUser; };
  const std::vector<size_t> cuts = boundaries(step.end);
  const auto fitting = std::ranges::partition_point(cuts, [&](size_t first) {
    return tokens({.first = first, .skills = cut_.skills, .rules = cut_.rules}, step.end) > most;
  });
  const auto turn = std::find_if(fitting, cuts.end(), is_turn);
  if (turn != cuts.end()) return {*turn};
  if (cuts.empty() || (may_keep_nothing && dialogue_.back().role == Role::kAssistant))
    return {step.end};

  Cut cut{fitting != cuts.end() ? *fitting : cuts.back()};
  if (is_turn(cut.first)) return cut;
  size_t task = cut.first;
  while (task > 0 && !is_turn(task)) --task;
  if (is_turn(task) && !dialogue_[task].is_summary &&
      tokens({cut.first, task, cut_.skills, "", cut_.rules}, cut.first) <= most)
    cut.task = task;
  return cut;
}

// Where the messages that stay may start: at a turn or a reply, and never between a call and its
// results.
std::vector<size_t> Compactor::boundaries(size_t end) const {
  std::vector<size_t> cuts;
  bool result_follows = false;
  for (size_t at = end; at-- > cut_.first + 1;) {
    const Role role = dialogue_[at].role;
    const bool follows_user = dialogue_[at - 1].role == Role::kUser;
    if (role == Role::kAssistant || role == Role::kTool) result_follows = role == Role::kTool;
    if (role == Role::kAssistant || (role == Role::kUser && !follows_user && !result_follows))
      cuts.push_back(at);
  }
  std::ranges::reverse(cuts);
  return cuts;
}

// The newest Skills stay, as far as they take about a third of the room.
std::vector<std::string> Compactor::skills_to_keep(size_t first, size_t room) const {
  std::vector<std::string> loaded = cut_.skills;
  for (const Message& message : dialogue_.subspan(cut_.first, first - cut_.first))
    loaded.insert(loaded.end(), message.extras.skills.begin(), message.extras.skills.end());
  std::vector<std::string> kept;
  size_t bytes = 0;
  for (const std::string& name : std::views::reverse(loaded)) {
    const Skill* skill = frame_.skills.find(name);
    if (skill == nullptr || std::ranges::count(kept, skill->name) > 0) continue;
    const bool is_paid_for = std::ranges::count(cut_.skills, skill->name) > 0 && kept.empty();
    if (!is_paid_for && bytes + skill->body.size() > room * 4 / 3) continue;
    bytes += skill->body.size();
    kept.insert(kept.begin(), skill->name);
  }
  return kept;
}

// A summary may leave out an instruction. Some agents add a reminder at every step, so only the
// newest different ones stay, as far as they take about an eighth of the room.
std::vector<size_t> Compactor::rules_to_keep(size_t first, size_t room) const {
  std::vector<size_t> kept;
  std::set<std::string_view> texts;
  size_t bytes = 0;
  for (size_t at = first; at-- > 0;) {
    const std::string& text = dialogue_[at].content;
    if (dialogue_[at].role != Role::kSystem || bytes + text.size() > room / 2 ||
        !texts.insert(text).second)
      continue;
    bytes += text.size();
    kept.push_back(at);
  }
  std::ranges::reverse(kept);
  return kept;
}

// The request starts as the last one did, so only the instructions are computed. Its reply is
// begun, or a model might spend all its tokens on reasoning.
std::string Compactor::summarize(size_t first, size_t room) const {
  constexpr size_t kShortest = 64;
  constexpr size_t kLongest = 2048;
  std::vector<Message> messages = view(cut_, first);
  messages.push_back(
      {.content = options_.instructions.empty() ? kSummaryInstructions : options_.instructions,
       .path = "reprise"});
  const Closing closing{.begun = Message{Role::kAssistant, "Summary:"}};
  const std::string text =
      summarizer_.write(arrange(frame_, std::move(messages), closing).conversation,
                        std::clamp(room / kSummaryShare, kShortest, kLongest));
  if (!trim(text).empty()) return std::string(trim(text));
  return cut_.summary.empty() ? "Earlier messages are left out." : cut_.summary;
}

std::vector<Message> Compactor::view(const Cut& cut, size_t end) const {
  std::vector<Message> messages;
  if (cut.first > 0) {
    messages.push_back({.content = cut.summary,
                        .path = "reprise",
                        .extras = {.skills = cut.skills, .path = "reprise"},
                        .is_summary = true,
                        .is_settled = true});
  }
  for (const size_t at : cut.rules) messages.push_back(dialogue_[at]);
  if (cut.task) messages.push_back(dialogue_[*cut.task]);
  const std::span rest = dialogue_.subspan(cut.first, end - cut.first);
  messages.insert(messages.end(), rest.begin(), rest.end());
  return messages;
}

size_t Compactor::tokens(const Cut& cut, size_t end) const {
  return summarizer_.count(arrange(frame_, view(cut, end)).conversation);
}

size_t Compactor::frame_tokens() const {
  return tokens({.first = dialogue_.size(), .skills = cut_.skills, .rules = cut_.rules},
                dialogue_.size());
}

}  // namespace reprise::compose
