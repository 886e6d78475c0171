#include "protocol/any_prompt.h"

#include "protocol/anthropic_request.h"
#include "protocol/gemini_request.h"
#include "protocol/openai_request.h"
#include "protocol/responses_request.h"

namespace reprise {

Conversation read_foreign_conversation(Api api, Json& body) {
  const Field fields(body);
  ConversationBuilder builder(ConversationBuilder::Target::kUpstream);
  if (api == Api::kMessages) return anthropic::read_conversation(fields, builder);
  if (api == Api::kGemini) return gemini::read_conversation(fields, builder);
  if (api != Api::kResponses) return openai::read_conversation(fields, builder);
  responses::input_items(body);
  return responses::read_conversation(fields, Json::array(), builder);
}

ForeignPrompt read_foreign_prompt(Api api, Json& body) {
  const Field fields(body);
  ForeignPrompt foreign{.cache_salt = fields["cache_salt"].text_or_empty()};
  if (api == Api::kCompletions) {
    const Json& prompt = member(body, "prompt");
    foreign.prompt = prompt.is_string() ? prompt.get<std::string>() : dump_json(prompt);
  } else if (foreign.prompt.emplace<Conversation>(read_foreign_conversation(api, body))
                 .messages.empty()) {
    throw RequestError(Fault::kInvalid, "", "it has no messages");
  }
  const auto keep = [&](std::initializer_list<Field> settings) {
    for (const Field& field : settings) {
      if (field) foreign.settings[field.path()] = field.json();
    }
  };
  keep({fields["model"]});
  if (api == Api::kMessages) keep({fields["thinking"], fields["tool_choice"], fields["speed"]});
  if (api == Api::kResponses)
    keep({fields["text"]["format"], fields["text"]["verbosity"], fields["parallel_tool_calls"]});
  if (api == Api::kChat)
    keep({fields["response_format"], fields["verbosity"], fields["parallel_tool_calls"]});
  if (api == Api::kGemini) keep({gemini::either(fields, "cachedContent")});
  return foreign;
}

}  // namespace reprise
