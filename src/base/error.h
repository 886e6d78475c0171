// Errors. A message is one line that says what was wrong, where, and what to do.
#pragma once

#include <fmt/format.h>

#include <cstdint>
#include <stdexcept>
#include <string>
#include <utility>

namespace reprise {

class Error : public std::runtime_error {
 public:
  template <class... Args>
  explicit Error(fmt::format_string<Args...> format, Args&&... args)
      : std::runtime_error(fmt::format(format, std::forward<Args>(args)...)) {}
};

/// Why a request was not served. Each API has its own status and wording for these.
enum class Fault : uint8_t {
  kInvalid,
  kUnsupported,
  kContextExceeded,
  kTooLarge,
  kUnauthenticated,
  kForbidden,
  kNotFound,
  kUnknownModel,
  kUnknownHandle,
  kUnknownResponse,
  kUnknownPrevious,
  kUnknownRecord,
  kOverQuota,
  kQueueFull,
  kClientGone,
  kUnavailable,
  kUpstreamFailed,
  kUpstreamStalled,
  kInternal,
};

/// An error to answer a client with.
class RequestError : public Error {
 public:
  /// `field` is the JSON path of the culprit, or empty.
  template <class... Args>
  RequestError(Fault fault, std::string field, fmt::format_string<Args...> format, Args&&... args)
      : Error(format, std::forward<Args>(args)...), fault_(fault), field_(std::move(field)) {}

  Fault fault() const { return fault_; }
  const std::string& field() const { return field_; }

 private:
  Fault fault_;
  std::string field_;
};

/// Clients look for their API's words for this, and then shorten the conversation.
class ContextOverflow : public RequestError {
 public:
  /// `amount` is the prompt's size, with its unit.
  ContextOverflow(const std::string& field, std::string amount, size_t most)
      : RequestError(Fault::kContextExceeded, field,
                     "This model's maximum context length is {} tokens. However, your {} resulted "
                     "in {}, which leaves no room for a reply. Please reduce the length of the {}. "
                     "On the server, --ctx-size and --cache-ram (with the cuda engine, "
                     "--cache-vram) bound the context.",
                     most, field, amount, field),
        size(std::move(amount)),
        context(most) {}

  std::string size;
  size_t context;
};

}  // namespace reprise
