#include "cli/flags.h"

#include <algorithm>

#include "base/error.h"
#include "base/machine.h"
#include "base/size.h"

namespace reprise {

// The library would read a leading zero as octal.
CLI::Validator between(int least, int most) {
  return {[=](std::string& text) {
            text.erase(0, std::min(text.find_first_not_of('0'), text.size() - 1));
            return CLI::Range(least, most)(text);
          },
          ""};
}

void add_cache_dir(CLI::App& command, ModelOptions& model) {
  command
      .add_option("--cache-dir", model.cache_dir,
                  "For pages, handles and imported models [~/.cache/reprise]")
      ->envname("REPRISE_CACHE_DIR")
      ->type_name("DIR");
}

void add_model(CLI::App& command, ModelOptions& model) {
  command.add_option("MODEL", model.name, kModelHelp)->required();
  add_cache_dir(command, model);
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
  command.add_option("--threads", threads, "Threads for the model")
      ->transform(between(1, 1024))
      ->capture_default_str();
}

void add_engine(CLI::App& command, std::string& name) {
  command.add_option("--engine", name, "What runs the model")
      ->transform(CLI::IsMember({"auto", "native", "llama"}, CLI::ignore_case))
      ->capture_default_str();
}

}  // namespace reprise
