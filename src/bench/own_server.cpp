#include "bench/own_server.h"

#include <sstream>
#include <utility>

#include "base/machine.h"

namespace reprise::bench {

void add_flags(std::vector<std::string>& command, const std::string& flags) {
  std::istringstream words(flags);
  for (std::string word; words >> word;) command.push_back(word);
}

std::vector<std::string> Launch::command(const std::filesystem::path& folder,
                                         const std::vector<std::string>& flags) const {
  std::vector<std::string> words{
      program,    "serve", model,         "--threads", std::to_string(threads),
      "--engine", engine,  "--cache-dir", folder};
  words.insert(words.end(), flags.begin(), flags.end());
  add_flags(words, serve_flags);
  return words;
}

OwnServer::OwnServer(std::vector<std::string> command)
    : process(std::move(command)),
      client({.url = process.url(), .api_key = environment("REPRISE_API_KEY").value_or("")}) {}

}  // namespace reprise::bench
