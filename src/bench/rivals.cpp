#include "bench/rivals.h"

#include <sstream>

namespace reprise::bench {

std::vector<Rival> Rivals::list(const std::filesystem::path& folder, size_t streams,
                                size_t context) const {
  // The replies are scripted and repeat themselves, so guesses would flatter us.
  std::vector<Rival> rivals{{"reprise", launch.command(folder, {"--draft-tokens", "0"})}};
  const std::string threads = std::to_string(launch.threads);
  for (const std::string& setting : settings) {
    Rival rival{"llama-server " + setting,
                {std::filesystem::absolute(peer), "-m", launch.model, "-t", threads, "-tb", threads,
                 "-c", std::to_string(streams * context), "-np", std::to_string(streams)}};
    std::istringstream words(setting);
    for (std::string word; words >> word;) rival.command.push_back(word);
    rivals.push_back(std::move(rival));
  }
  return rivals;
}

}  // namespace reprise::bench
