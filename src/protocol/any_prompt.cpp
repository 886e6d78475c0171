#include "protocol/any_prompt.h"

#include <utility>

#include "base/text.h"
#include "protocol/anthropic_request.h"
#include "protocol/openai_request.h"
#include "protocol/responses_request.h"

namespace reprise {

ForeignPrompt read_foreign_prompt(std::string_view path, Json& body) {
  path = path.substr(0, path.find('?'));
  const Field fields(body);
  ConversationBuilder builder(ConversationBuilder::Reader::kAnother);
  ForeignPrompt foreign{.cache_salt = fields["cache_salt"].text_or_empty()};
  const auto keep = [&](std::initializer_list<Field> settings) {
    for (const Field& field : settings) {
      if (field) foreign.settings[field.path()] = field.json();
    }
  };
  keep({fields["model"]});
  if (path.ends_with("/messages")) {
    foreign.prompt = anthropic::read_conversation(fields, builder);
    keep({fields["thinking"], fields["tool_choice"], fields["speed"]});
  } else if (path.ends_with("/responses")) {
    responses::input_items(body);
    foreign.prompt = responses::read_conversation(fields, Json::array(), builder);
    keep({fields["text"]["format"], fields["text"]["verbosity"], fields["parallel_tool_calls"]});
  } else if (path.ends_with("/chat/completions")) {
    foreign.prompt = openai::read_conversation(fields, builder);
    keep({fields["response_format"], fields["verbosity"], fields["parallel_tool_calls"]});
  } else if (path.ends_with("/completions")) {
    const Json& prompt = member(body, "prompt");
    foreign.prompt = prompt.is_string() ? prompt.get<std::string>() : dump_json(prompt);
  } else {
    throw RequestError(Fault::kUnsupported, "path", "{} is not the path of a request for a reply",
                       excerpt(path));
  }
  if (const auto* conversation = std::get_if<Conversation>(&foreign.prompt);
      conversation != nullptr && conversation->messages.empty())
    throw RequestError(Fault::kInvalid, "", "it has no messages");
  return foreign;
}

}  // namespace reprise
