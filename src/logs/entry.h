// A request as a log has it, whatever the log's format.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>

#include "base/json.h"
#include "chat/miss.h"
#include "protocol/api.h"
#include "protocol/reported_usage.h"

namespace reprise::logs {

/// What an agent's transcript shows of a request, in the place of its prompt.
struct Turn {
  /// The requests of a thread continue one another. A subagent's has a parent.
  std::string thread;
  std::string parent;
  /// The key of the thread's entry before this one, or empty.
  std::string previous;
  /// Of a thread's first request.
  std::string title;
  /// What has happened since that entry that would break a cache, with no lost tokens yet.
  std::optional<Miss> event;
  /// Short texts that differ where the tools and the system prompts do. Empty if not known.
  std::string tools;
  std::string system;
};

struct Entry {
  /// A batch has its requests and their results in two files, and `key` joins them.
  enum class Batch : uint8_t { kNone, kRequest, kResult };

  /// Entries with one key are one request, which was logged more than once. May be empty.
  std::string key;
  /// In Unix milliseconds.
  std::optional<int64_t> time;
  std::string model;
  std::string client;
  Api api = Api::kChat;
  /// Null if the log lacks the whole prompt.
  Json body;
  std::optional<ReportedUsage> reported;
  /// As a record's. Empty if the log does not say.
  std::string outcome;
  std::optional<Turn> turn;
  Batch batch = Batch::kNone;

  /// Where it stands: the index of its file, its line, and how many entries came before it there.
  size_t file = 0;
  size_t line = 0;
  size_t in_line = 0;

  /// Takes the body of a request to `path`, which may be a URL, or empty if it is not known. Throws
  /// Error if that asks for no reply.
  void set_request(std::string_view path, Json request);
  /// Takes the usage and outcome of a whole reply, a list of a stream's events, or the text of
  /// either.
  void set_response(const Json& response);
  /// Makes a reply's id the key, unless there is one. It comes after the usage.
  void set_reply_id(const std::string& id);
};

/// The path that a body was meant for, by its fields. Empty if it has no prompt.
std::string path_for(const Json& body);

/// From a number of Unix seconds, milliseconds, microseconds or nanoseconds, or from ISO 8601,
/// which is taken as UTC unless it says otherwise.
std::optional<int64_t> logged_time(const Json& time);

/// Logs often have a value as its JSON text. Any other value, and any other text, stays as it is.
Json embedded_json(Json value);

/// Moves a member out of an object. Null if there is none.
Json take_member(Json& object, std::string_view key);

/// The first of these members that is not null.
const Json& any_member(const Json& object, std::initializer_list<std::string_view> keys);

/// Counts as a log gives them. `prompt` includes what was read and written. None if it is 0.
std::optional<ReportedUsage> counted_usage(size_t prompt, std::optional<size_t> read,
                                           size_t written, size_t long_written, size_t output);

}  // namespace reprise::logs
