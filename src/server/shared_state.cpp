#include "server/shared_state.h"

#include <utility>

#include "base/digest.h"
#include "base/error.h"
#include "base/files.h"

namespace reprise {
namespace {

using remote::Valkey;

std::string shelf_key(const SharedState::Shelf& shelf) {
  return fmt::format("reprise:1:{}:{}", shelf.kind, sha256_hex(shelf.tenant));
}

std::string item_key(const SharedState::Shelf& shelf, const std::string& id) {
  return shelf_key(shelf) + ':' + id;
}

std::string checksum_text(std::string_view json) {
  return fmt::format("{:016x}", quick_hash(bytes_of(json)));
}

std::optional<Json> unsealed(const Valkey::Reply& reply) {
  constexpr size_t kDigits = 16;
  const std::string_view text = reply.text;
  if (text.size() <= kDigits || !text.starts_with(checksum_text(text.substr(kDigits))))
    return std::nullopt;
  return Json::parse(text.substr(kDigits));
}

Valkey::Command set_command(const std::string& key, const Json& value, int64_t seconds) {
  const std::string json = dump_json(value);
  return {"SET", key, checksum_text(json) + json, "EX", std::to_string(seconds)};
}

}  // namespace

// A deletion is final, so sending one again does no harm.
SharedState::SharedState(Valkey& valkey, const std::filesystem::path& cache_folder)
    : valkey_(&valkey), unsent_(cache_folder / "unsent-1") {
  std::error_code none;
  for (const auto& file : std::filesystem::directory_iterator(unsent_, none)) {
    const Json command = Json::parse(MappedFile(file).text(), nullptr, false);
    if (!command.is_array() || valkey.run({command.get<Valkey::Command>()})) {
      std::filesystem::remove(file, none);
    } else {
      valkey.run_in_time({command.get<Valkey::Command>()});
    }
  }
}

void SharedState::bury(const Shelf& shelf, const std::string& id, const Json& value,
                       int64_t seconds) const {
  const Valkey::Command command = set_command(item_key(shelf, id), value, seconds);
  if (valkey_ == nullptr || valkey_->run({command})) return;
  valkey_->run_in_time({command});
  make_private_folder(unsent_);
  const RawFile file(unsent_ / sha256_hex(command[1]), RawFile::Mode::kWrite);
  file.write(bytes_of(dump_json(command)));
  file.sync();
}

void SharedState::doubt_absence(const char* what) const {
  if (exists() && !is_up())
    throw RequestError(Fault::kUnavailable, "",
                       "this worker has no copy of that {}, and cannot reach Valkey; try again",
                       what);
}

std::vector<Valkey::Reply> SharedState::ask(const std::vector<Valkey::Command>& commands) const {
  std::optional<std::vector<Valkey::Reply>> replies;
  if (valkey_ != nullptr) replies = valkey_->run(commands);
  return std::move(replies).value_or(std::vector<Valkey::Reply>(commands.size()));
}

std::optional<Json> SharedState::find(const Shelf& shelf, const std::string& id) const {
  if (!is_up()) return std::nullopt;
  return unsealed(ask({{"GET", item_key(shelf, id)}}).front());
}

std::vector<std::optional<Json>> SharedState::renew(const Shelf& shelf,
                                                    std::span<const std::string> ids,
                                                    int64_t seconds) const {
  std::vector<Valkey::Command> commands;
  commands.reserve(ids.size());
  for (const std::string& id : ids)
    commands.push_back({"GETEX", item_key(shelf, id), "EX", std::to_string(seconds)});
  std::vector<std::optional<Json>> values;
  for (const Valkey::Reply& reply : ask(commands)) values.push_back(unsealed(reply));
  return values;
}

void SharedState::put(const Shelf& shelf, const std::string& id, const Json& value, int64_t seconds,
                      Put how) const {
  if (valkey_ == nullptr) return;
  std::vector<Valkey::Command> commands{set_command(item_key(shelf, id), value, seconds)};
  if (how == Put::kIfNew) commands.front().emplace_back("NX");
  if (how == Put::kListed) {
    commands.push_back({"SADD", shelf_key(shelf), id});
    commands.push_back({"EXPIRE", shelf_key(shelf), std::to_string(seconds)});
  }
  valkey_->run_in_time(std::move(commands));
}

std::vector<std::string> SharedState::list(const Shelf& shelf) const {
  return ask({{"SMEMBERS", shelf_key(shelf)}}).front().items;
}

void SharedState::unlist(const Shelf& shelf, const std::string& id) const {
  ask({{"SREM", shelf_key(shelf), id}});
}

}  // namespace reprise
