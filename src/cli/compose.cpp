#include <algorithm>
#include <cstdio>
#include <fstream>
#include <iostream>
#include <iterator>
#include <ranges>
#include <utility>

#include "base/text.h"
#include "cli/commands.h"
#include "cli/flags.h"
#include "protocol/any_prompt.h"
#include "protocol/api.h"
#include "protocol/layout_field.h"
#include "protocol/upstream/blocks.h"
#include "protocol/upstream/deferred_tools.h"
#include "protocol/upstream/rewrite.h"
#include "serving/composer.h"

namespace reprise {
namespace {

struct ComposeOptions {
  // A file, or "-" for the standard input.
  std::string request;
  std::optional<Api> api;
  ComposerOptions layout;
};

Json read_body(const std::string& path) {
  std::ifstream file;
  if (path != "-") file.open(path, std::ios::binary);
  if (!file || std::filesystem::is_directory(path)) throw Error("cannot read {}", path);
  const std::string text(std::istreambuf_iterator<char>(path == "-" ? std::cin : file), {});
  return parse_body(without_byte_order_mark(text));
}

// The request with its prompt laid out, and with none of our own fields.
Json compose_request(const ComposeOptions& options) {
  Json body = read_body(options.request);
  const Api api = options.api.value_or(guess_api(body));
  Request request{.layout = read_layout(Field(body)["reprise"])};
  for (const char* key : {"cache", "compact_at"}) {
    if (const Field field = Field(body)["reprise"][key])
      field.refuse("needs a server, and cannot be written into a request");
  }
  Conversation conversation = read_foreign_conversation(api, body);
  if (conversation.messages.empty()) throw Error("the request has no messages");

  // No server of ours will answer a call, so tools are the provider's business.
  if (api == Api::kChat && !std::ranges::all_of(conversation.tools, &Tool::is_up_front))
    fmt::println(stderr, "Chat Completions cannot defer tools, so all are sent.");
  if (api == Api::kChat) list_deferred_tools(body);
  conversation.tools.clear();
  request.layout.skill_tool = false;
  request.prompts.emplace_back(std::move(conversation));

  const auto skills = compose::SkillFolder(options.layout.skills).current();
  for (const compose::BrokenSkill& broken : skills->broken)
    fmt::println(stderr, "A Skill is left out: {}", broken.what());
  compose::Composition composition(request, {skills, options.layout.stabilize});
  sort_listed_tools(body);
  Rewriter rewriter(api, std::move(body), *request.conversation());
  for (const compose::Moved& moved : std::views::reverse(composition.moved()))
    rewriter.remove_text(moved.path, moved.offset, moved.text);
  return rewriter.write(*composition.next_request().conversation());
}

}  // namespace

void add_compose(CLI::App& app) {
  auto options = std::make_shared<ComposeOptions>();
  CLI::App& command =
      *app.add_subcommand("compose", "Print a request with its prompt laid out, for any provider");
  command.add_option("REQUEST", options->request, "A JSON file, or - to read it")->required();
  add_layout(command, options->layout);
  command
      .add_option_function<std::string>(
          "--api",
          [options](const std::string& name) {
            options->api = name == "chat" ? Api::kChat : Api::kResponses;
            if (name == "messages") options->api = Api::kMessages;
          },
          "The request's API [as its fields show]")
      ->transform(CLI::IsMember({"chat", "messages", "responses"}, CLI::ignore_case));
  command.callback([options] { fmt::println("{}", dump_json(compose_request(*options), 2)); });
}

}  // namespace reprise
