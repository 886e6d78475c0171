// The fields of a request that are the same in every API. Failures throw RequestError.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "chat/request.h"
#include "protocol/field.h"

namespace reprise {

/// Refuses what the `shape` of `field_rules.json` does not let through, and reads sampling,
/// streaming, llama-server's and vLLM's fields and our own. `defaults` fills in the fields
/// that are left out.
Request read_settings(const Field& body, std::string_view shape, const RequestDefaults& defaults);

/// Reads the operator's `fields`, which are named as a request's, over what a model recommends.
RequestDefaults read_defaults(const Json& fields, Sampling recommended);

/// The lower of the API's own limit and llama-server's `n_predict`. Where neither sets one, it is
/// the operator's, or else `usual` if both are missing. Any size will do, since it is clamped to
/// the context.
size_t read_token_limit(const Field& body, std::string_view key, const RequestDefaults& defaults,
                        size_t usual = SIZE_MAX);

/// Adds stop strings. Call it after `read_settings`.
void add_stops(const Field& field, Request& request);

/// Refuses a second format for one reply.
void set_output(std::optional<OutputFormat> format, Request& request);

/// The record's id for the id of an earlier reply.
std::optional<std::string> read_earlier_id(const Field& field);

/// An array of token ids.
Tokens read_tokens(const Field& field, size_t most = SIZE_MAX);

void require_messages(const Field& messages);

}  // namespace reprise
