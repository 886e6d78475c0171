#include "gateway/upstream.h"

#include <sstream>
#include <utility>

#include "base/text.h"
#include "base/url.h"
#include "gateway/miss_explainer.h"
#include "http/envelope.h"

namespace reprise {

Upstream::Upstream(UpstreamOptions options) : options_(std::move(options)) {
  const std::optional<Url> url = parse_url(options_.url);
  if (!url || (url->scheme != "http" && url->scheme != "https"))
    throw Error("--upstream must be a URL that starts with http:// or https://");
  if (!(url->user + url->password + url->query).empty())
    throw Error("--upstream cannot have a key or a query; clients send the provider's key");
  while (options_.url.ends_with('/')) options_.url.pop_back();
}

std::string Upstream::provider(Api api, const std::string& model) const {
  if (options_.provider != "auto") return options_.provider;
  const std::string name = lowercase(model);
  const auto has = [&](const char* part) { return name.find(part) != std::string::npos; };
  const bool is_hosted = has("claude") || has("gemini") || (has("gpt-") && !has("gpt-oss"));
  // Proxies for hosted models run on uvicorn too.
  if (const std::scoped_lock lock(mutex_);
      !identity_.empty() && !(identity_ == "vllm" && is_hosted))
    return identity_;
  std::string likely = likely_provider(api, model);
  // Some of the many that speak OpenAI's API refuse its newer fields.
  if (likely == "openai" && !has("gpt-") && options_.url.starts_with("https") &&
      options_.url.find("openai") == std::string::npos)
    return "other";
  return likely;
}

std::unique_ptr<HttpStream> Upstream::send(const HttpRequest& http, LazyBody& body,
                                           std::string& envelope) {
  if (!http.target.starts_with('/') || (http.path + '/').find("/../") != std::string::npos)
    throw RequestError(Fault::kInvalid, "", "a path must start with / and have no .. in it");
  HttpStream::Call call{.method = http.method,
                        .url = options_.url + http.target,
                        .headers = end_to_end(http.headers),
                        .patience = std::chrono::seconds(options_.timeout_seconds),
                        .stop = stop_.get_token()};
  for (const char* name : {"host", "content-length", "expect", kEnvelopeHeader})
    remove_header(call.headers, name);
  if (!body.text.empty() || http.method.starts_with('P'))
    call.body = body.text;  // POST, PUT or PATCH.
  // A router may stand before a reprise, and no reply shows whether one does.
  if (options_.provider == "reprise") envelope = envelope_for(http, body).value_or("");
  if (!envelope.empty()) {
    call.method = "POST";
    call.url = options_.url + kEnvelopeRoute;
    call.body = envelope;
    mark_as_envelope(call.headers);
  }
  remove_header(call.headers, kGatewayKeyHeader);
  call.on_wait = [gone = http.client_gone] {
    if (gone()) throw RequestError(Fault::kClientGone, "", "the client closed its connection");
  };
  auto stream = std::make_unique<HttpStream>(pool_, std::move(call));
  note_identity(stream->headers());
  return stream;
}

// A self-hosted server answers to any model's name. SGLang looks like vLLM, and their rules hardly
// differ.
void Upstream::note_identity(const Headers& headers) {
  const std::string server = header_value(headers, "server");
  const std::scoped_lock lock(mutex_);
  if (server == "llama.cpp") identity_ = "llama-server";
  if (server == "uvicorn") identity_ = "vllm";
  if (server == "reprise") identity_ = "reprise";
}

Headers end_to_end(Headers headers) {
  std::istringstream listed(
      lowercase(header_value(headers, "connection")) +
      ",connection,keep-alive,proxy-authenticate,proxy-authorization,proxy-connection,te,trailer,"
      "transfer-encoding,upgrade");
  for (std::string name; std::getline(listed, name, ',');) remove_header(headers, trim(name));
  return headers;
}

RequestError upstream_failure(const NetworkError& error) {
  if (dynamic_cast<const NetworkStopped*>(&error) != nullptr)
    return {Fault::kUnavailable, "", "{}", error.what()};
  const bool is_stall = dynamic_cast<const NetworkStall*>(&error) != nullptr;
  return {is_stall ? Fault::kUpstreamStalled : Fault::kUpstreamFailed, "",
          "the gateway's upstream has failed: {}", error.what()};
}

}  // namespace reprise
