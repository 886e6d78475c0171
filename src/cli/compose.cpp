#include "cli/compose.h"

#include <algorithm>
#include <cstdio>
#include <fstream>
#include <iostream>
#include <iterator>
#include <ranges>
#include <utility>

#include "base/text.h"
#include "protocol/anthropic_request.h"
#include "protocol/layout_field.h"
#include "protocol/openai_request.h"
#include "protocol/responses_request.h"

namespace reprise {
namespace {

Json read_body(const std::string& path) {
  std::ifstream file;
  if (path != "-") file.open(path, std::ios::binary);
  if (!file || std::filesystem::is_directory(path)) throw Error("cannot read {}", path);
  const std::string text(std::istreambuf_iterator<char>(path == "-" ? std::cin : file), {});
  return parse_body(without_byte_order_mark(text));
}

Conversation read_for_provider(Api api, Json& body) {
  const Field fields(body);
  ConversationBuilder builder(ConversationBuilder::Reader::kAnother);
  if (api == Api::kMessages) return anthropic::read_conversation(fields, builder);
  if (api == Api::kChat) return openai::read_conversation(fields, builder);
  responses::input_items(body);
  return responses::read_conversation(fields, Json::array(), builder);
}

}  // namespace

Json compose_request(const ComposeOptions& options) {
  Json body = read_body(options.request);
  const Api api = options.api.value_or(guess_api(body));
  Request request{.layout = read_layout(Field(body)["reprise"])};
  for (const char* key : {"cache", "compact_at"}) {
    if (const Field field = Field(body)["reprise"][key])
      field.refuse("needs a server, and cannot be written into a request");
  }
  Conversation conversation = read_for_provider(api, body);
  if (conversation.messages.empty()) throw Error("the request has no messages");

  // No server of ours will answer a call, so tools are the provider's business.
  if (api == Api::kChat && !std::ranges::all_of(conversation.tools, &Tool::is_up_front))
    fmt::println(stderr, "Chat Completions cannot defer tools, so all are sent.");
  conversation.tools.clear();
  request.layout.skill_tool = false;
  request.prompts.emplace_back(std::move(conversation));

  const auto skills = compose::SkillFolder(options.layout.skills).current();
  for (const compose::BrokenSkill& broken : skills->broken)
    fmt::println(stderr, "A Skill is left out: {}", broken.what());
  compose::Composition composition(request, {skills, options.layout.stabilize});
  for (const compose::Moved& moved : std::views::reverse(composition.moved()))
    remove_text(body, moved.path, moved.text);
  write_layout(api, *composition.next_request().conversation(), body);
  return body;
}

}  // namespace reprise
