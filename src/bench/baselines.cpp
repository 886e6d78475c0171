#include "bench/baselines.h"

#include <set>

namespace reprise::bench {
namespace {

std::vector<std::string> settings_of(const Peer& peer) {
  if (peer.is_url() && !peer.settings.empty())
    throw Error("--peer-flags is for a program, but {} is a URL", peer.location);
  if (!peer.is_url() && !(peer.model + peer.api_key).empty())
    throw Error("--peer-model and --peer-api-key are for a URL, but {} is none", peer.location);
  if (peer.is_url()) return {""};
  // Which is faster depends on the CPU and the work, so the peer gets the best of them.
  return peer.settings.empty() ? std::vector<std::string>{"-fa on", "-fa off"} : peer.settings;
}

}  // namespace

Contender Baselines::ours(const std::filesystem::path& folder,
                          std::vector<std::string> flags) const {
  // Peers do not speculate by default.
  flags.insert(flags.end(), {"--draft-tokens", "0"});
  return {.name = "reprise", .command = launch.command(folder, flags)};
}

std::vector<Contender> Baselines::contenders(size_t streams, size_t context,
                                             const std::vector<std::string>& flags) const {
  std::vector<Contender> all;
  std::set<std::string> names = {"reprise"};
  const std::string threads = std::to_string(launch.threads);
  for (const Peer& peer : peers) {
    if (peer.location.empty()) throw Error("a flag describes a peer, but there is no --peer");
    std::string name = peer.name;
    if (name.empty()) name = peer.is_url() || peers.size() > 1 ? peer.location : "llama-server";
    for (const std::string& setting : settings_of(peer)) {
      Contender& added =
          all.emplace_back(setting.empty() ? name : fmt::format("{} {}", name, setting), name);
      if (!names.insert(added.name).second)
        throw Error("two servers are called '{}'; give --peer-name", added.name);
      if (peer.is_url()) {
        added.target = {peer.location, peer.model, peer.api_key};
        continue;
      }
      added.command = {std::filesystem::absolute(peer.location),
                       "-m",
                       launch.model,
                       "-t",
                       threads,
                       "-tb",
                       threads,
                       "-c",
                       std::to_string(streams * context),
                       "-np",
                       std::to_string(streams)};
      added.command.insert(added.command.end(), flags.begin(), flags.end());
      add_flags(added.command, setting);
    }
  }
  return all;
}

RunningContender::RunningContender(const Contender& contender, RandomWords& words)
    : name_(contender.name),
      is_ours_(contender.peer.empty()),
      client_(contender.command.empty() ? Client(contender.target)
                                        : started_.emplace(contender.command).client) {
  // Enough tokens to page in nearly every expert of a mapped file.
  Json body = words.reply_of(4);
  body["prompt"] = words.tokens(192);
  measure("/v1/completions", body);
}

Measurement RunningContender::measure(const std::string& path, const Json& body) const {
  try {
    return client_.measure(path, body);
  } catch (const Error& error) {
    throw Error("{}: {}", name_, error.what());
  }
}

std::optional<std::string> RunningContender::last_tier() const {
  if (!is_ours_) return std::nullopt;
  const Json tier = client_.get("/v1/cache/requests?limit=1").at("data").at(0).at("tier");
  return tier.is_string() ? std::optional(tier.get<std::string>()) : std::nullopt;
}

void RunningContender::require_cold(const Measurement& run) const {
  // Any prompt may open as an earlier one did, by chance or by its template.
  if (run.cached_tokens > 4 + (run.prompt_tokens / 20)) {
    throw Error("{} had {} of a cold prompt's {} tokens in its cache", name_, *run.cached_tokens,
                run.prompt_tokens);
  }
}

void RunningContender::did_other_work(const Measurement& run) const {
  throw Error("{} did other work than was asked: {} prompt tokens, {} generated", name_,
              run.prompt_tokens, run.output_tokens);
}

void keep_least(Json& least, double ratio) {
  if (least.is_null() || ratio < least.get<double>()) least = ratio;
}

}  // namespace reprise::bench
