#include "model/hub_retry.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <optional>
#include <thread>

namespace reprise {
namespace {

constexpr std::array kPassingStatuses = {408L, 429L, 500L, 502L, 503L, 504L};
constexpr unsigned kLongestBackoffSeconds = 8;
// The window of the hub's rate limits is five minutes.
constexpr unsigned kLongestWaitSeconds = 301;

std::optional<unsigned> seconds_to_wait(const HttpReply& reply) {
  unsigned seconds = 0;
  // Such as `"api";r=0;t=55`: no requests remain, for 55 seconds and a fraction.
  if (const auto limit = reply.headers.find("ratelimit");
      reply.status == 429 && limit != reply.headers.end() &&
      std::sscanf(limit->second.c_str(), "%*[^;]; r = 0 ; t = %9u", &seconds) == 1) {
    return seconds + 1;
  }
  if (const auto after = reply.headers.find("retry-after");
      after != reply.headers.end() && std::sscanf(after->second.c_str(), "%9u", &seconds) == 1) {
    return seconds;
  }
  return std::nullopt;
}

}  // namespace

HttpReply call_with_retries(const HttpCall& call, size_t retries) {
  for (unsigned backoff = 1;; --retries, backoff = std::min(2 * backoff, kLongestBackoffSeconds)) {
    std::string failure;
    unsigned seconds = backoff;
    try {
      HttpReply reply = http_call(call);
      if (std::ranges::count(kPassingStatuses, reply.status) == 0) return reply;
      failure = fmt::format("{} answers {}", call.url, reply.status);
      seconds = std::min(seconds_to_wait(reply).value_or(backoff), kLongestWaitSeconds);
    } catch (const NetworkError& error) {
      if (call.on_body) throw;
      failure = error.what();
    }
    if (retries == 0) throw HubUnavailable("{}", failure);
    spdlog::warn("{}; trying again in {} s", failure, seconds);
    std::this_thread::sleep_for(std::chrono::seconds(seconds));
  }
}

}  // namespace reprise
