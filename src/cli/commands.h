// Each function adds a command with its flags. Running it throws Error for a failure.
#pragma once

#include <CLI/CLI.hpp>
#include <string>

namespace reprise {

void add_serve(CLI::App& app);
void add_gateway(CLI::App& app);
void add_explain(CLI::App& app);
void add_compose(CLI::App& app);
/// `status` becomes 1 if any finding is not accepted.
void add_lint(CLI::App& app, int& status);
void add_plan(CLI::App& app);
void add_cache(CLI::App& app);
/// `program` is how to start reprise itself.
void add_bench(CLI::App& app, const std::string& program);

}  // namespace reprise
