// The flags of llama-server, vLLM and SGLang, for people who bring their command line along.
#pragma once

#include <CLI/CLI.hpp>
#include <span>
#include <string>
#include <vector>

namespace reprise {

/// The arguments of `serve` in its own spelling. Flags that have nothing to do here are logged and
/// left out. Throws CLI::ValidationError, with what to do instead, for one that cannot be followed.
std::vector<std::string> translate_peer_flags(const CLI::App& serve,
                                              std::span<const std::string> words);

}  // namespace reprise
