#include "bench/rivals.h"

#include <sstream>

namespace reprise::bench {

Rival Rivals::ours(const std::filesystem::path& folder, std::vector<std::string> flags) const {
  // The replies are scripted and repeat themselves, so guesses would flatter us.
  flags.insert(flags.end(), {"--draft-tokens", "0"});
  return {"reprise", launch.command(folder, flags)};
}

std::vector<Rival> Rivals::peers(size_t streams, size_t context,
                                 const std::vector<std::string>& flags) const {
  std::vector<Rival> rivals;
  const std::string threads = std::to_string(launch.threads);
  for (const std::string& setting : settings) {
    Rival rival{"llama-server " + setting,
                {std::filesystem::absolute(peer), "-m", launch.model, "-t", threads, "-tb", threads,
                 "-c", std::to_string(streams * context), "-np", std::to_string(streams)}};
    rival.command.insert(rival.command.end(), flags.begin(), flags.end());
    std::istringstream words(setting);
    for (std::string word; words >> word;) rival.command.push_back(word);
    rivals.push_back(std::move(rival));
  }
  return rivals;
}

}  // namespace reprise::bench
