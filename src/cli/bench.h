#pragma once

#include <CLI/CLI.hpp>
#include <string>

namespace reprise {

/// Adds `bench` and its commands. `program` is how to start reprise itself.
void add_bench(CLI::App& app, const std::string& program);

}  // namespace reprise
