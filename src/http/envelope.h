// SGLang's router parses each body into its own types and writes it anew, which drops the fields
// that it does not know and rounds numbers. It also lacks most routes. But it keeps every field of
// a completion, so a gateway sends a request through it as a string within one:
//
//   POST /v1/completions
//   {"model": ..., "stream": ..., "prompt": TEXT TO ROUTE BY,
//    "reprise": {"request": {"method": ..., "target": ..., "body": ...}}}
//
// An envelope holds no headers, so its request is that of the tenant whose key came with it.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <utility>

#include "http/request_body.h"

namespace reprise {

/// Marks an envelope. The router passes on headers of this form.
constexpr const char* kEnvelopeHeader = "x-request-id-envelope";
constexpr const char* kEnvelopeRoute = "/v1/completions";
/// Headers that the router drops, each with the name that it has beside an envelope.
constexpr std::array<std::pair<const char*, const char*>, 2> kAliasedHeaders{
    {{"x-api-key", "x-request-id-api-key"},
     {"anthropic-version", "x-request-id-anthropic-version"}}};
/// Escaping may double a body, and the text to route by repeats it.
constexpr size_t kMaxEnvelopeBytes = 4 * kMaxBodyBytes;

/// The envelope's body for a request with this `body`. None for a request that is about a single
/// worker or the router, which goes as it is. Throws RequestError if the body is not UTF-8.
std::optional<std::string> envelope_for(const HttpRequest& http, LazyBody& body);

/// Changes a request's headers into those of its envelope.
void mark_as_envelope(Headers& headers);

/// Also true once the envelope is opened.
bool has_envelope(const HttpRequest& http);

/// Replaces the method, target and body with those that the envelope holds. Throws RequestError.
void open_envelope(HttpRequest& http);

}  // namespace reprise
