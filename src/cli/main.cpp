#include <ggml.h>
#include <spdlog/sinks/stdout_color_sinks.h>
#include <spdlog/spdlog.h>

#include <CLI/CLI.hpp>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#ifdef __GLIBC__
#include <malloc.h>
#endif

#include "cli/commands.h"
#include "cli/help.h"
#include "cli/peer_flags.h"

namespace reprise {
namespace {

int run(int argc, char** argv) {
  spdlog::set_default_logger(spdlog::stderr_color_mt("reprise"));
  spdlog::set_pattern("%H:%M:%S %^%l%$ %v");
  // A closed socket and a file past its limit are errors like any other.
  for (const int number : {SIGPIPE, SIGXFSZ}) std::signal(number, SIG_IGN);
#ifdef __GLIBC__
  // One request's thread evicts the text that another has cached. With a heap for each thread, the
  // room that this leaves is not used again, and the process grows.
  mallopt(M_ARENA_MAX, 1);
#endif

  CLI::App app("An LLM server for agents, built around its prompt cache", "reprise");
  app.set_version_flag("--version", "reprise " REPRISE_VERSION);
  app.require_subcommand(1);
  add_serve(app);
  add_gateway(app);
  add_explain(app);
  add_compose(app);
  int status = 0;
  add_lint(app, status);
  add_plan(app);
  add_cache(app);
  add_bench(app, argv[0]);
  add_examples(app);
  // The scripts in deploy/completions ask this.
  if (argc > 1 && argv[1] == std::string_view("__complete")) {
    fmt::print("{}", completions(app, {argv + 2, argv + argc}));
    return 0;
  }
  try {
    std::vector<std::string> words(argv + 1, argv + argc);
    if (!words.empty() && words.front() == "serve")
      words = translate_peer_flags(*app.get_subcommand("serve"), words);
    app.parse(std::vector(words.rbegin(), words.rend()));
  } catch (const CLI::Success& success) {
    return app.exit(success);
  } catch (const CLI::ParseError& error) {
    const std::vector<std::string> unknown = app.remaining(true);
    fmt::println(
        stderr, "reprise: {}; see --help",
        unknown.empty() ? error.what() : "'" + unknown.front() + "' is no command or flag here");
    return 2;
  }
  return status;
}

}  // namespace
}  // namespace reprise

int main(int argc, char** argv) {
  // libllama aborts on many faults of a model's file.
  ggml_set_abort_callback([](const char* message) {
    std::fprintf(stderr, "reprise: libllama cannot run this model, and has stopped at %s\n",
                 message);
    std::_Exit(1);
  });
  try {
    return reprise::run(argc, argv);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "reprise: %s\n", error.what());
    return 1;
  }
}
