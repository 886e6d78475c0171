#include "protocol/errors.h"

#include <string>
#include <utility>

#include "protocol/events.h"

namespace reprise {
namespace {

struct ErrorKind {
  int status;
  const char* openai_code;
  const char* anthropic_type = "invalid_request_error";
};

ErrorKind kind_of(Fault fault) {
  // clang-format off
  switch (fault) {
    case Fault::kInvalid: return {400, "invalid_value"};
    case Fault::kUnsupported: return {400, "unsupported_value"};
    case Fault::kContextExceeded: return {400, "context_length_exceeded"};
    case Fault::kTooLarge: return {413, "request_too_large", "request_too_large"};
    case Fault::kUnauthenticated: return {401, "invalid_api_key", "authentication_error"};
    case Fault::kForbidden: return {403, "forbidden_origin", "permission_error"};
    case Fault::kNotFound: return {404, "unknown_url", "not_found_error"};
    case Fault::kUnknownModel: return {404, "model_not_found", "not_found_error"};
    case Fault::kUnknownHandle: return {404, "cache_not_found", "not_found_error"};
    case Fault::kUnknownResponse: return {404, "response_not_found"};
    case Fault::kUnknownPrevious: return {400, "previous_response_not_found"};
    case Fault::kUnknownRecord: return {404, "record_not_found", "not_found_error"};
    case Fault::kOverQuota: return {400, "cache_quota_exceeded"};
    case Fault::kQueueFull: return {429, "rate_limit_exceeded", "rate_limit_error"};
    case Fault::kClientGone: return {499, "client_closed_request"};
    case Fault::kUnavailable: return {503, "unavailable", "overloaded_error"};
    case Fault::kUpstreamFailed: return {502, "upstream_failed", "api_error"};
    case Fault::kUpstreamStalled: return {504, "upstream_timeout", "timeout_error"};
    case Fault::kInternal: break;
  }
  // clang-format on
  return {500, "internal_error", "api_error"};
}

}  // namespace

int error_status(const RequestError& error) {
  return kind_of(error.fault()).status;
}

Json openai_error(const RequestError& error) {
  const ErrorKind kind = kind_of(error.fault());
  return {{"error",
           {{"message", error.what()},
            {"type", kind.status < 500 ? "invalid_request_error" : "server_error"},
            {"param", error.field().empty() ? Json() : Json(error.field())},
            {"code", kind.openai_code}}}};
}

Json gemini_error(const RequestError& error) {
  const int code = error_status(error);
  const char* status = code < 500 ? "INVALID_ARGUMENT" : "UNAVAILABLE";
  if (code == 401) status = "UNAUTHENTICATED";
  if (code == 504) status = "DEADLINE_EXCEEDED";
  return {{"error", {{"code", code}, {"message", error.what()}, {"status", status}}}};
}

Json anthropic_error(const RequestError& error, std::string_view request_id) {
  std::string message = error.what();
  if (const auto* overflow = dynamic_cast<const ContextOverflow*>(&error)) {
    message =
        fmt::format("prompt is too long: {} > {} maximum", overflow->size, overflow->context - 1);
  }
  Json inner = {{"type", kind_of(error.fault()).anthropic_type}, {"message", message}};
  // On this code, clients send the whole conversation again, and stop using threads.
  if (error.field() == "thread") inner["details"] = {{"error_code", "thread_unsupported_request"}};
  return {{"type", "error"}, {"error", std::move(inner)}, {"request_id", request_id}};
}

std::string error_event(Api api, const RequestError& error, std::string_view request_id) {
  if (api == Api::kMessages) return error_event(api, anthropic_error(error, request_id));
  return error_event(api, api == Api::kGemini ? gemini_error(error) : openai_error(error));
}

std::string error_event(Api api, Json reply) {
  if (api != Api::kMessages && api != Api::kResponses) return data_event(reply);
  // The documented form in Responses is flat, and the official client raises only for the nested
  // one.
  if (api == Api::kResponses) reply.update(Json(reply["error"]));
  reply["type"] = "error";
  return typed_event(reply);
}

}  // namespace reprise
