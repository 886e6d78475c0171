#include "serving/served_encoder.h"

#include <algorithm>
#include <map>
#include <utility>

#include "base/error.h"
#include "base/text.h"

namespace reprise {
namespace {

Encoder::Pooling pooling_of(const Json& config) {
  std::string modes = string_in(member(config, "pooling_mode"));
  for (const auto& [key, is_on] : config.items()) {
    if (key.starts_with("pooling_mode_") && is_on == true) modes += key.substr(key.find("e_") + 2);
  }
  if (modes.empty() || modes == "mean" || modes == "mean_tokens") return Encoder::Pooling::kMean;
  if (modes == "cls" || modes == "cls_token") return Encoder::Pooling::kFirstToken;
  throw Error("the model pools by {}, and this server only by the mean or the first token",
              excerpt(modes));
}

}  // namespace

ServedEncoder::ServedEncoder(std::string name, const std::filesystem::path& path,
                             const Json& pooling, size_t threads)
    : name_(std::move(name)),
      encoder_(path, threads, pooling_of(pooling)),
      labels_(encoder_.file().texts("bert.labels").size()) {
  if (labels_ > 1) throw Error("{} has {} labels, and a model that ranks has one", name_, labels_);
}

Encoder::Input ServedEncoder::tokenize(const EncodeRequest& request, size_t index) const {
  // Text of more bytes than this has too many tokens, unless it is nearly all spaces.
  constexpr size_t kMostBytes = 64 * Encoder::kMaxTokens;
  const auto start = [](std::string_view text) {
    return text.substr(0, whole_characters(text.substr(0, kMostBytes)));
  };
  const std::string& text = request.texts[index];
  Encoder::Input input = request.query ? encoder_.tokenize({start(*request.query), start(text)})
                                       : encoder_.tokenize({start(text)});
  if (request.query &&
      (request.query->size() > kMostBytes || input.second > Encoder::kMaxTokens / 2))
    throw RequestError(Fault::kContextExceeded, "query", "'query' has more than {} tokens",
                       Encoder::kMaxTokens / 2);
  Tokens& tokens = input.tokens;
  if ((tokens.size() > Encoder::kMaxTokens || text.size() > kMostBytes) && !request.truncates) {
    const std::string field = fmt::format("{}[{}]", request.query ? "documents" : "input", index);
    throw RequestError(
        Fault::kContextExceeded, field,
        "'{}' is too long for this model's {} tokens; split it, or send 'truncate': true", field,
        Encoder::kMaxTokens);
  }
  // The separator at the end stays.
  if (tokens.size() > Encoder::kMaxTokens)
    tokens.erase(tokens.begin() + Encoder::kMaxTokens - 1, tokens.end() - 1);
  return input;
}

ServedEncoder::Results ServedEncoder::run(const EncodeRequest& request,
                                          const std::string& cache_namespace,
                                          const std::function<bool()>& client_gone) {
  Results results;
  results.values.resize(request.texts.size());
  // The inputs that have to be computed, and by the bytes of their tokens, the texts of each.
  std::vector<Encoder::Input> lacking;
  std::map<std::string, std::vector<size_t>> waiting;
  const auto key_of = [](const Encoder::Input& input) {
    return std::string(reinterpret_cast<const char*>(input.tokens.data()),
                       input.tokens.size() * sizeof(Token));
  };
  for (size_t index = 0; index < request.texts.size(); ++index) {
    Encoder::Input input = tokenize(request, index);
    const std::string key = key_of(input);
    results.tokens += input.tokens.size();
    const bool is_cached = cache_.append(cache_namespace, key, results.values[index]);
    if (!is_cached) waiting[key].push_back(index);
    if (is_cached || waiting[key].size() > 1) {
      results.cached_tokens += input.tokens.size();
    } else {
      lacking.push_back(std::move(input));
    }
  }
  const auto computed = encoder_.run(lacking, [&] {
    if (client_gone())
      throw RequestError(Fault::kClientGone, "", "the client closed its connection");
  });
  for (size_t i = 0; i < lacking.size(); ++i) {
    const std::string key = key_of(lacking[i]);
    cache_.add(cache_namespace, key, computed[i]);
    for (const size_t index : waiting[key]) results.values[index] = computed[i];
  }
  return results;
}

}  // namespace reprise
