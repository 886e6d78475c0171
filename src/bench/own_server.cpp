#include "bench/own_server.h"

#include <utility>

#include "base/machine.h"

namespace reprise::bench {

std::vector<std::string> Launch::command(const std::filesystem::path& folder,
                                         const std::vector<std::string>& flags) const {
  std::vector<std::string> words{
      program,    "serve", model,         "--threads", std::to_string(threads),
      "--engine", engine,  "--cache-dir", folder};
  words.insert(words.end(), flags.begin(), flags.end());
  return words;
}

OwnServer::OwnServer(std::vector<std::string> command)
    : process(std::move(command)),
      client({.url = process.url(), .api_key = environment("REPRISE_API_KEY").value_or("")}) {}

}  // namespace reprise::bench
