// The commands that listen.
#pragma once

#include <CLI/CLI.hpp>

namespace reprise {

void add_serve(CLI::App& app);
void add_gateway(CLI::App& app);

}  // namespace reprise
