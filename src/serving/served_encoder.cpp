#include "serving/served_encoder.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>

#include "base/error.h"
#include "base/text.h"
#include "model/openai_tokens.h"

namespace reprise {
namespace {

// All that a result depends on.
std::string key_of(const EncodeRequest& request, size_t index) {
  std::string key = request.truncates ? "cut " : "whole ";
  if (request.query) key += sha256_hex(*request.query);
  if (const auto* text = std::get_if<std::string>(&request.texts[index]))
    return key + "text " + *text;
  const Tokens& ids = std::get<Tokens>(request.texts[index]);
  return key.append("ids ").append(reinterpret_cast<const char*>(ids.data()),
                                   ids.size() * sizeof(Token));
}

// The mean direction of a text's windows, by their lengths, and then its number of tokens.
std::vector<float> join_windows(std::span<const Encoder::Input> windows,
                                std::span<const std::vector<float>> values) {
  std::vector<float> joined(values.front().size() + 1);
  for (size_t window = 0; window < windows.size(); ++window) {
    const std::vector<float>& own = values[window];
    const auto tokens = static_cast<float>(windows[window].tokens.size());
    const float weight =
        windows.size() == 1
            ? 1
            : tokens / std::sqrt(std::inner_product(own.begin(), own.end(), own.begin(), 1e-20F));
    for (size_t i = 0; i < own.size(); ++i) joined[i] += weight * own[i];
    joined.back() += tokens;
  }
  return joined;
}

}  // namespace

std::vector<Encoder::Input> ServedEncoder::tokenize(const EncodeRequest& request,
                                                    size_t index) const {
  const std::string field = fmt::format("{}[{}]", request.query ? "documents" : "input", index);
  if (const auto* text = std::get_if<std::string>(&request.texts[index]))
    return {tokenize_text(request, *text, field)};
  return tokenize_ids(std::get<Tokens>(request.texts[index]), field);
}

Encoder::Input ServedEncoder::tokenize_text(const EncodeRequest& request, const std::string& text,
                                            const std::string& field) const {
  const size_t most =
      request.truncates && !request.query ? model_->usual_tokens() : model_->max_tokens();
  // Text of more bytes than this has too many tokens, unless it is nearly all spaces.
  const size_t most_bytes = 64 * most;
  const auto start = [&](std::string_view whole) {
    return whole.substr(0, whole_characters(whole.substr(0, most_bytes)));
  };
  Encoder::Input input = request.query ? model_->tokenize({start(*request.query), start(text)})
                                       : model_->tokenize({start(text)});
  Tokens& tokens = input.tokens;
  if (request.query && (request.query->size() > most_bytes || input.second > most / 2)) {
    if (!request.truncates) {
      throw RequestError(Fault::kContextExceeded, "query",
                         "'query' has more than {} tokens; shorten it, or send 'truncate': true",
                         most / 2);
    }
    const size_t kept = std::min(input.second, most / 2);
    tokens.erase(tokens.begin() + static_cast<ptrdiff_t>(kept) - 1,
                 tokens.begin() + static_cast<ptrdiff_t>(input.second) - 1);
    input.second = kept;
  }
  if ((tokens.size() > most || text.size() > most_bytes) && !request.truncates) {
    throw RequestError(
        Fault::kContextExceeded, field,
        "'{}' is too long for this model's {} tokens; split it, or send 'truncate': true", field,
        most);
  }
  // The separator at the end stays.
  if (tokens.size() > most)
    tokens.erase(tokens.begin() + static_cast<ptrdiff_t>(most) - 1, tokens.end() - 1);
  return input;
}

// Ids within this model's special tokens are its own. Others are OpenAI's, as LangChain sends them.
// Such a client cuts its texts for OpenAI's limit and not for ours, so a long one goes in windows.
std::vector<Encoder::Input> ServedEncoder::tokenize_ids(const Tokens& ids,
                                                        const std::string& field) const {
  const TokenSpan opening = TokenSpan(frame_).first(frame_.size() - 1);
  if (ids.size() >= frame_.size() && starts_with(ids, opening) && ids.back() == frame_.back()) {
    if (ids.size() > model_->max_tokens() ||
        std::cmp_greater_equal(std::ranges::max(ids), model_->vocabulary())) {
      throw RequestError(Fault::kInvalid, field, "'{}' may have {} tokens, with ids below {}",
                         field, model_->max_tokens(), model_->vocabulary());
    }
    return {{ids}};
  }
  const std::optional<std::string> text = text_of_openai_tokens(ids);
  if (!text) {
    throw RequestError(
        Fault::kInvalid, field,
        "'{}' has ids that are neither of OpenAI's cl100k_base, nor this model's within its "
        "special tokens; send text",
        field);
  }
  const Tokens all = model_->tokenize({*text}).tokens;
  const TokenSpan body = TokenSpan(all).subspan(opening.size(), all.size() - frame_.size());
  const size_t count =
      std::max<size_t>(ceil_div(body.size(), model_->usual_tokens() - frame_.size()), 1);
  std::vector<Encoder::Input> windows(count, {frame_});
  for (size_t window = 0; window < count; ++window) {
    const size_t first = body.size() * window / count;
    const TokenSpan own = body.subspan(first, (body.size() * (window + 1) / count) - first);
    windows[window].tokens.insert(windows[window].tokens.end() - 1, own.begin(), own.end());
  }
  return windows;
}

ServedEncoder::Results ServedEncoder::run(const EncodeRequest& request,
                                          const PoolingModel::Caller& caller) {
  // A text that has to be computed: where its inputs are, and each place that it has in the
  // request.
  struct Lacking {
    size_t first = 0;
    size_t windows = 0;
    std::vector<size_t> places;
  };
  Results results{.values = std::vector<std::vector<float>>(request.texts.size())};
  std::vector<Encoder::Input> inputs;
  std::map<std::string, Lacking> lacking;
  for (size_t index = 0; index < request.texts.size(); ++index) {
    std::string key = key_of(request, index);
    if (cache_.append(caller.cache_namespace, key, results.values[index])) continue;
    Lacking& text = lacking[std::move(key)];
    text.places.push_back(index);
    if (text.places.size() > 1) continue;
    text.first = inputs.size();
    std::ranges::move(tokenize(request, index), std::back_inserter(inputs));
    text.windows = inputs.size() - text.first;
  }

  const std::vector<std::vector<float>> computed = model_->run(inputs, caller);
  for (const auto& [key, text] : lacking) {
    const std::vector<float> joined =
        join_windows(std::span(inputs).subspan(text.first, text.windows),
                     std::span(computed).subspan(text.first));
    cache_.add(caller.cache_namespace, key, joined);
    for (const size_t index : text.places) results.values[index] = joined;
  }
  for (std::vector<float>& values : results.values) {
    results.tokens += static_cast<size_t>(values.back());
    values.pop_back();
  }
  results.cached_tokens = results.tokens;
  for (const Encoder::Input& input : inputs) results.cached_tokens -= input.tokens.size();
  return results;
}

}  // namespace reprise
