#include "routes/tokens.h"

#include "base/text.h"
#include "protocol/api.h"
#include "protocol/field_rules.h"
#include "protocol/settings.h"
#include "routes/generate.h"
#include "serving/local_request.h"

namespace reprise {
namespace {

// The body is a chat request, or has one of any API as `path` and `body`.
Request wrapped_request(ServedModel& served, const HttpRequest& http, const Field& body) {
  std::string path = body["path"] ? body["path"].text() : kChatPath;
  path = path.substr(0, path.find('?'));
  if (api_of(path) && !path.starts_with("/v1/")) path.insert(0, "/v1");
  Json inner = body["path"] ? body["body"].object() : body.json();
  return read_request(served, path, http.tenant, inner);
}

Json with_pieces(const Tokenizer& tokenizer, const Tokens& tokens) {
  Json list = Json::array();
  for (const Token token : tokens) {
    const std::string& piece = tokenizer.piece(token);
    list.push_back(
        {{"id", token},
         {"piece",
          is_utf8(piece) ? Json(piece) : Json(std::vector<uint8_t>(piece.begin(), piece.end()))}});
  }
  return list;
}

// `prompt` and `messages` are vLLM's spellings, and `content` is llama-server's.
HttpResponse tokenize(ServedModel& served, const HttpRequest& http, const Json& json) {
  const size_t context = served.runtime.context();
  const Field body(json);
  check_fields("tokenize", json);
  Tokens tokens;
  if (body["messages"] || body["path"]) {
    const Request request = wrapped_request(served, http, body);
    tokens = served.prompts
                 .build(first_prompt(served, http.tenant, request),
                        cache_namespace_of(http.tenant, request.cache_salt))
                 .tokens;
  } else {
    const Field text = body[body["content"] ? "content" : "prompt"];
    const Field add_start = body[body["content"] ? "add_special" : "add_special_tokens"];
    if (text.text().size() > max_text_bytes(context)) {
      text.refuse(fmt::format("is longer than {} bytes", max_text_bytes(context)),
                  Fault::kTooLarge);
    }
    tokens = served.model.tokenizer.encode(
        text.text(), {.add_start = add_start ? add_start.flag() : !body["content"]});
  }
  return {{{"count", tokens.size()},
           {"max_model_len", context},
           {"tokens", body["with_pieces"].flag() ? with_pieces(served.model.tokenizer, tokens)
                                                 : Json(tokens)}}};
}

// llama-server's clients read `content`, and vLLM's read `prompt`.
HttpResponse detokenize(ServedModel& served, const HttpRequest& /*http*/, const Json& json) {
  const Field tokens = Field(json)["tokens"];
  if (!tokens) tokens.expected("an array");
  std::string text;
  for (const Token token : read_tokens(tokens, max_text_bytes(served.runtime.context()))) {
    check_token(served.model, token, "tokens");
    text += served.model.tokenizer.piece(token);
  }
  return {{{"content", text}, {"prompt", text}}};
}

HttpResponse apply_template(ServedModel& served, const HttpRequest& http, const Json& json) {
  const Request request = wrapped_request(served, http, Field(json));
  if (request.conversation() == nullptr) Field(json)["path"].refuse("must be that of a chat");
  const Prompt prompt = first_prompt(served, http.tenant, request);
  return {{{"prompt", served.prompts.text(std::get<Conversation>(prompt))}}};
}

}  // namespace

void add_token_routes(HttpServer& server, ModelRegistry& models) {
  server.route("POST", "/tokenize", with_model(models, tokenize));
  server.route("POST", "/detokenize", with_model(models, detokenize));
  server.route("POST", "/apply-template", with_model(models, apply_template));
}

}  // namespace reprise
