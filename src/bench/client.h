// A client of any OpenAI-compatible server, which times what it asks for.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "base/error.h"
#include "base/http_client.h"
#include "base/json.h"
#include "base/tokens.h"

namespace reprise::bench {

struct Target {
  /// The server's root, with or without `/v1`.
  std::string url;
  std::string model;
  std::string api_key;
};

struct Measurement {
  size_t prompt_tokens = 0;
  /// Nothing if the server does not say.
  std::optional<size_t> cached_tokens;
  size_t output_tokens = 0;
  double ttft_ms = 0;
  double total_ms = 0;
  /// The reply's content, in Chat Completions alone.
  std::string content;

  size_t computed_tokens() const { return prompt_tokens - cached_tokens.value_or(0); }
};

/// The sums of some requests.
struct Totals {
  void add(const Measurement& run);

  size_t prompt_tokens = 0;
  size_t cached_tokens = 0;
  size_t output_tokens = 0;
  /// Each request's.
  std::vector<double> ttft_ms;
};

/// The server answered with an error status.
class Refused : public Error {
 public:
  Refused(const std::string& url, const HttpReply& reply);
  long status;
};

/// Every failure throws Error.
class Client {
 public:
  /// Asks the server for its models, and takes the first if the target names none.
  explicit Client(Target target);

  const std::string& model() const { return target_.model; }
  /// Nothing if the server does not say.
  std::optional<size_t> context() const { return context_; }

  Json get(const std::string& path) const;
  Json post(const std::string& path, const Json& body) const;
  /// Of a chat request, or of `{"content": TEXT}`.
  Tokens tokenize(const Json& body) const;

  /// Sends a request of any of the APIs, with the model and streaming filled in.
  Measurement measure(const std::string& path, Json body) const;

 private:
  HttpCall call(const std::string& path, const Json& body) const;

  Target target_;
  std::optional<size_t> context_;
};

constexpr const char* kChatPath = "/v1/chat/completions";

Json chat_message(const char* role, const std::string& content);

/// A report's number, for a table.
std::string fixed(const Json& number, int digits = 0);

/// `values` is not empty.
double median(std::vector<double> values);

}  // namespace reprise::bench
