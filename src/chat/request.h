#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "base/owner.h"
#include "base/prompt_image.h"
#include "base/sampling.h"
#include "chat/conversation.h"

namespace reprise {

/// A conversation, or raw text or tokens that go to the model as they are.
using Prompt = std::variant<Conversation, std::string, Tokens>;

struct ToolChoice {
  enum class Mode : uint8_t { kAuto, kNone, kRequired };

  Mode mode = Mode::kAuto;
  /// The tools that may be called. Empty allows all.
  std::vector<std::string> names;
  bool parallel = true;
};

/// What a reply's text must fit.
struct OutputFormat {
  enum class Kind : uint8_t { kSchema, kRegex, kChoice, kGrammar };

  Kind kind = Kind::kSchema;
  /// A JSON Schema, a regular expression, an array of strings, or a grammar in GBNF.
  Json definition;
  /// A schema's keyword that cannot be enforced is an error, and not passed over.
  bool strict = false;
  /// Its path in the request.
  std::string field;
};

/// What stands around the text that is to be filled in.
struct Infill {
  struct File {
    std::string name;
    std::string text;
  };

  std::string suffix;
  /// Other files of the project.
  std::vector<File> files;
};

/// What the model's makers or the operator have set for requests that say nothing else.
struct RequestDefaults {
  Sampling sampling;
  bool has_seed = false;
  std::optional<size_t> max_tokens;
  std::optional<size_t> reasoning_budget;
  std::string effort;
  Json template_variables = Json::object();
  ImagePolicy images;
};

/// A request for the embeddings of texts, or with a query for their relevance to that.
struct EncodeRequest {
  /// Only those for embeddings may be token ids.
  std::vector<std::variant<std::string, Tokens>> texts;
  std::optional<std::string> query;
  /// A text that is too long loses its end, and is not refused.
  bool truncates = false;
  std::string cache_salt;
};

/// A request for replies, whichever API it came through.
struct Request {
  std::vector<Prompt> prompts;
  /// For each prompt. Replies are numbered prompt by prompt.
  size_t choices = 1;
  size_t max_tokens = std::numeric_limits<size_t>::max();
  Sampling sampling;
  std::vector<std::string> stop;
  /// These end a reply, and are no part of its text.
  Tokens stop_tokens;
  /// If set, reasoning is closed after so many tokens, and the reply goes on.
  std::optional<size_t> reasoning_budget;
  ToolChoice tool_choice;
  std::optional<OutputFormat> output;
  /// Divides a tenant's cache further.
  std::string cache_salt;
  /// Of the state that it leaves in the cache.
  Owner owner = Owner::kListed;
  /// The id of a handle that holds the start of the conversation.
  std::optional<std::string> handle;
  /// The id of an earlier request, if the client asks how this one differs from it.
  std::optional<std::string> compare_with;
  /// If set, text that was computed at another position is reused, and this share of it recomputed.
  std::optional<double> blend;
  bool ignore_end_token = false;
  /// A reply to a raw prompt starts with the prompt's own text.
  bool echo = false;
  /// If set, each prompt is the text before the middle, until `infill_prompt` has made its tokens.
  std::optional<Infill> infill;
  bool stream = false;
  bool stream_usage = false;
  /// The stream tells how far the prefill has come.
  bool stream_progress = false;
  LayoutOptions layout;
  /// If the prompt is tokens that the server has made, the images among them.
  std::vector<PromptImage> images;

  /// Whether the prompt's own tokens get log-probabilities too.
  bool scores_prompt() const { return echo && sampling.top_logprobs; }
  /// Null if its prompts are raw.
  const Conversation* conversation() const { return std::get_if<Conversation>(&prompts.front()); }
};

}  // namespace reprise
