#include "cli/help.h"

#include <fmt/format.h>

#include <array>
#include <string_view>

namespace reprise {
namespace {

constexpr std::array kExamples = {
    "serve HuggingFaceTB/SmolLM2-135M-Instruct:Q8_0",
    "serve model.gguf --cache-ram 8GiB --port 9000",
    "serve large=big.gguf small=little.gguf sentence-transformers/all-MiniLM-L6-v2",
    "serve model.gguf --host 0.0.0.0 --keys-file keys.txt",
    "gateway --upstream https://api.anthropic.com --optimize",
    "gateway --upstream https://api.openai.com --record requests.jsonl",
    "explain requests.jsonl",
    "explain ~/.claude/projects --html report.html",
    "explain requests.jsonl --min-hit-ratio 0.9 --json",
    "compose request.json --skills skills/",
    "lint skills/ system-prompt.md",
    "plan HuggingFaceTB/SmolLM2-135M-Instruct:Q8_0 --memory 8GiB",
    "cache ls",
    "cache stats --json",
    "cache clear --ledger",
    "bench layouts --url http://127.0.0.1:8000",
    "bench replay requests.jsonl --url http://127.0.0.1:8000",
    "bench trace trace.jsonl.gz --capacity-blocks 5000",
    "bench semantic pairs.tsv --plot pairs.svg",
    "bench shape qwen35-35b-a3b:IQ4_XS model.gguf --layers 5",
    "bench peer qwen35-9b --layers 5 --peer http://127.0.0.1:8080 --depth 512,4096",
    "bench peer model.gguf --peer bin/llama-server --depth 4096",
    "bench peer model.gguf --peer bin/llama-server --streams 8 --shared",
    "bench agents model.gguf requests.jsonl --peer bin/llama-server --agents 4",
    "bench agents gpt-oss-20b --peer bin/llama-server --agents 4 --prefix-tokens 4096",
    "bench drafts model.gguf --depth 4000",
    "bench disk model.gguf --rounds 20",
    "bench skills model.gguf --skills 5",
    "bench tools model.gguf --turns 24",
    "bench compaction model.gguf --turns 48",
    "bench stabilize model.gguf --policy-tokens 2000",
    "bench blend model.gguf --shares 0,20,100"};

// Returns the first. `path` ends in a space, unless it is empty.
std::string add_examples_below(CLI::App& command, const std::string& path) {
  std::string lines;
  for (CLI::App* below : command.get_subcommands({}))
    lines += add_examples_below(*below, path + below->get_name() + " ");
  const bool is_leaf = lines.empty();
  for (const std::string example : kExamples) {
    if (is_leaf && (example + " ").starts_with(path))
      lines += fmt::format("  reprise {}\n", example);
  }
  command.footer("EXAMPLES:\n" + lines.substr(0, lines.size() - 1));
  command.get_formatter()->enable_footer_formatting(false);
  return lines.substr(0, lines.find('\n') + 1);
}

}  // namespace

void add_examples(CLI::App& app) {
  add_examples_below(app, "");
}

std::string completions(const CLI::App& app, std::span<char*> words) {
  const std::string_view typed = words.empty() ? "" : words.back();
  const CLI::App* command = &app;
  const CLI::Option* flag = nullptr;
  for (const std::string word : words.first(words.size() - (words.empty() ? 0 : 1))) {
    flag = word.starts_with("--") ? command->get_option_no_throw(word) : nullptr;
    for (const CLI::App* below : command->get_subcommands({})) {
      if (below->get_name() == word) command = below;
    }
  }
  std::string lines;
  const auto offer = [&](const std::string& word, const std::string& meaning) {
    if (word.starts_with(typed)) lines += fmt::format("{}\t{}\n", word, meaning);
  };
  if (flag != nullptr && flag->get_items_expected_max() > 0) {
    // A flag with a few values has them in its type's name, as in "TEXT:{auto,native,llama}".
    const std::string type = flag->get_type_name();
    if (const size_t open = type.find('{'); open != std::string::npos) {
      for (const std::string& value :
           CLI::detail::split(type.substr(open + 1, type.find('}') - open - 1), ','))
        offer(value, "");
    }
  } else if (typed.starts_with('-')) {
    for (const CLI::Option* option : command->get_options()) {
      for (const std::string& name : option->get_lnames())
        offer("--" + name, option->get_description());
    }
  } else {
    for (const CLI::App* below : command->get_subcommands({}))
      offer(below->get_name(), below->get_description());
  }
  return lines;
}

}  // namespace reprise
