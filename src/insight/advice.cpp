#include "insight/advice.h"

#include <fmt/format.h>

namespace reprise::insight {
namespace {

const char* usual_fix(Reason reason) {
  switch (reason) {
    case Reason::kTimestamp:
      return "Move the date or time to the end of the newest user message, and leave earlier ones "
             "as they were sent. The field reprise.volatile, or --stabilize, does that for you.";
    case Reason::kIdentifier:
      return "Leave the id out of the prompt, or move it to the end of the newest user message. "
             "The field reprise.volatile, or --stabilize, does that for you.";
    case Reason::kWhitespace:
      return "Send the text byte for byte as before: do not trim it, or change its line ends or "
             "indentation.";
    case Reason::kReordered:
      return "Keep one order: sort tools, keys and documents before you send them.";
    case Reason::kTextChanged:
      return "Put the text that stays the same first, and what changes after it.";
    case Reason::kToolsChanged:
      return "Send the same tools on every step, and narrow the choice with tool_choice. "
             "Give rare ones defer_loading.";
    case Reason::kSettingChanged:
      return "Keep this setting the same for a whole conversation.";
    case Reason::kHistoryEdited:
      return "Send earlier messages back unchanged, and put what is new in a new message.";
    case Reason::kHistoryTruncated:
      return "A sliding window misses on every step. Drop or summarise many messages at once, and "
             "then only append, as --compact-at does.";
    case Reason::kCompacted:
      return "A summary replaced earlier messages, which costs one miss. Compact seldom, and keep "
             "the tools and system prompt.";
    case Reason::kImageChanged:
      return "Keep each image's bytes, and send them again as they were. To free the context, drop "
             "many old images at once, and seldom.";
    case Reason::kFixApplied:
      return "The time or id that stood here is gone. This is the one-time cost of that fix, and "
             "there is nothing more to do.";
    case Reason::kUnknown:
      return "A transcript lacks the whole prompt. To see what changes, run the agent through "
             "reprise gateway.";
    case Reason::kTemplate:
      return "The chat template renders this place differently now that the conversation has "
             "grown. If it drops reasoning, see whether a chat_template_kwargs option keeps it. If "
             "it prints the date, serve with --template-date.";
    case Reason::kRetokenized:
      return "The text is the same, but the model wrote it in other tokens than a prompt has for "
             "it, and reusing those would change the answer. That costs once for such a reply, and "
             "is rarer at a lower temperature.";
    case Reason::kEvicted:
      return "The cache had no room to keep this prefix. Raise --cache-ram or --cache-disk, or pin "
             "it with a cache marker or a handle.";
    case Reason::kExpired:
      return "Ask for a longer lifetime, as the gateway's --optimize does where that pays. On your "
             "own server, more --cache-ram or --cache-disk helps too.";
    case Reason::kTooShort:
      return "The provider caches no shorter prefix. Put more of what is stable before what "
             "changes.";
    case Reason::kNoMarker:
      return "The prefix is unchanged, but this API reuses only what ends at a marker. Add "
             "cache_control or prompt_cache_breakpoint there, or start the gateway with "
             "--optimize.";
    case Reason::kUpstream:
      return "Nothing in the request has caused this.";
    case Reason::kNoCheckpoint:
      break;
  }
  return "This model resumes only at a checkpoint, and none was near. Put a cache marker where "
         "prompts part, or raise --cache-ram (with the cuda engine, --cache-vram too).";
}

}  // namespace

void add_advice(Miss& miss, size_t in_a_row) {
  if (!miss.advice.empty()) miss.advice += ' ';
  if (in_a_row > 1 && miss.reason < Reason::kFixApplied)
    miss.advice += fmt::format("It changes on every turn ({} in a row). ", in_a_row);
  miss.advice += usual_fix(miss.reason);
}

}  // namespace reprise::insight
