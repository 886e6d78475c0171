// What tells a user how to go on: the examples in --help, and the offers of a shell.
#pragma once

#include <CLI/CLI.hpp>
#include <span>
#include <string>

namespace reprise {

/// Each command gets those that are for it, and a command with others below it the first of each.
void add_examples(CLI::App& app);

/// Lines of a word, a tab and its meaning, for what the last of `words` may become. Empty where
/// that is a file or free text.
std::string completions(const CLI::App& app, std::span<char*> words);

}  // namespace reprise
