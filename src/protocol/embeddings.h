// OpenAI's Embeddings, and the Rerank API that Cohere, Jina, vLLM and llama-server share.
// Failures throw RequestError.
#pragma once

#include <span>
#include <vector>

#include "chat/request.h"
#include "protocol/field.h"

namespace reprise::embeddings {

EncodeRequest read_request(const Field& body);
/// Each embedding is cut to the request's `dimensions`, and then normalised.
Json write_reply(const Field& body, std::span<std::vector<float>> embeddings);

EncodeRequest read_rerank_request(const Field& body);
Json write_rerank_reply(const Field& body, const EncodeRequest& request,
                        std::span<const std::vector<float>> logits);

}  // namespace reprise::embeddings
