#include "cli/flags.h"

#include <algorithm>

#include "base/error.h"
#include "base/machine.h"
#include "base/size.h"
#include "insight/provider_rules.h"

namespace reprise {

// The library would read a leading zero as octal.
CLI::Validator between(int least, int most) {
  return {[=](std::string& text) {
            text.erase(0, std::min(text.find_first_not_of('0'), text.size() - 1));
            return CLI::Range(least, most)(text);
          },
          ""};
}

CLI::Validator token_count() {
  return {[](std::string& text) {
            char* unit = nullptr;
            const double number = std::strtod(text.c_str(), &unit);
            for (const auto& [letter, scale] :
                 {std::pair{"k", 1e3}, {"K", 0x1p10}, {"m", 1e6}, {"M", 0x1p20}}) {
              if (unit != std::string_view(letter)) continue;
              text = fmt::format("{:.0f}", number * scale);
              break;
            }
            return between(2, 1 << 24)(text);
          },
          ""};
}

void add_cache_dir(CLI::App& command, ModelOptions& model) {
  command
      .add_option("--cache-dir", model.cache_dir,
                  "For pages, handles, weights and imported models [~/.cache/reprise]")
      ->envname("REPRISE_CACHE_DIR")
      ->type_name("DIR");
}

void add_model_settings(CLI::App& command, ModelOptions& model) {
  command.add_option("--revision", model.revision, "A branch, tag or commit on the hub [main]");
  add_cache_dir(command, model);
}

void add_model(CLI::App& command, ModelOptions& model) {
  command.add_option("MODEL", model.name, kModelHelp)->required();
  add_model_settings(command, model);
}

void add_size(CLI::App& command, const char* flag, std::optional<size_t>& bytes, const char* help) {
  const CLI::Validator size(
      [](std::string& text) -> std::string {
        try {
          text = std::to_string(parse_size(text));
          return "";
        } catch (const Error& error) {
          return error.what();
        }
      },
      "");
  command.add_option(flag, bytes, help)->transform(size)->type_name("SIZE");
}

void add_threads(CLI::App& command, size_t& threads) {
  threads = usable_cores();
  add_count(command, "--threads", threads, "Threads for the model", 1, 1024);
}

void add_engine(CLI::App& command, std::string& name) {
  command.add_option("--engine", name, "What runs the model")
      ->transform(CLI::IsMember({"auto", "native", "cuda", "llama"}, CLI::ignore_case))
      ->capture_default_str();
}

void add_kv_type(CLI::App& command, std::optional<ggml_type>& type) {
  const std::map<std::string, ggml_type> types{
      {"i16", GGML_TYPE_I16}, {"f16", GGML_TYPE_F16}, {"q8_0", GGML_TYPE_Q8_0}};
  command
      .add_option_function<std::string>(
          "--kv-type", [&type, types](const std::string& name) { type = types.at(name); },
          "How keys and values are kept [i16 on the native engine on x86, or else f16]")
      ->transform(CLI::IsMember(types, CLI::ignore_case));
}

void add_prices(CLI::App& command, std::string& file) {
  command.add_option("--prices", file, "A JSON file of models' prices, beyond the built-in ones")
      ->check(CLI::ExistingFile);
}

void add_layout(CLI::App& command, ComposerOptions& options) {
  command.add_option("--skills", options.skills, "A folder of Agent Skills")
      ->check(CLI::ExistingDirectory.description(""))
      ->type_name("DIR");
  command.add_flag("--stabilize", options.stabilize,
                   "Move the current time and run ids from the system prompt to the prompt's end");
}

void add_matching(CLI::App& command, semantic::Options& options) {
  command
      .add_option("--semantic-similarity", options.similarity,
                  "The least at which a stored question is verified")
      ->check([](const std::string& text) {
        const double value = std::strtod(text.c_str(), nullptr);
        return value >= 0.5 && value <= 1 ? "" : "must be from 0.5 to 1";
      })
      ->capture_default_str();
  command.add_option("--semantic-embedder", options.embedder, "A BERT's folder or owner/repo")
      ->capture_default_str();
  command
      .add_option("--semantic-verifier", options.verifier,
                  "The same for a RoBERTa that judges entailment")
      ->capture_default_str();
}

void add_provider(CLI::App& command, std::string& name, const char* help) {
  command.add_option("--provider", name, help)
      ->transform(CLI::IsMember(insight::provider_names(), CLI::ignore_case));
}

}  // namespace reprise
