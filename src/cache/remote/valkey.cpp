#include "cache/remote/valkey.h"

#include <hiredis/hiredis.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <cerrno>
#include <span>
#include <utility>

#include "base/error.h"

namespace reprise::remote {
namespace {

constexpr timeval kSilence{.tv_sec = 1};

// The server has answered with an error, and the connection is still good.
class Refused : public Error {
 public:
  using Error::Error;
};

void flatten(const redisReply& array, std::vector<std::string>& items, std::string& refusal) {
  for (const redisReply* item : std::span(array.element, array.elements)) {
    const std::string_view text(item->str, item->len);
    if (item->type == REDIS_REPLY_ERROR) refusal = text;
    if (item->type != REDIS_REPLY_ARRAY) items.emplace_back(text);
    flatten(*item, items, refusal);
  }
}

void append(redisContext& context, const Valkey::Command& command) {
  std::vector<const char*> words;
  std::vector<size_t> sizes;
  for (const std::string& word : command) {
    words.push_back(word.data());
    sizes.push_back(word.size());
  }
  redisAppendCommandArgv(&context, static_cast<int>(words.size()), words.data(), sizes.data());
}

void* await_reply(redisContext& context) {
  void* reply = nullptr;
  if (redisGetReply(&context, &reply) != REDIS_OK)
    throw Error("{}", errno == EAGAIN ? "it was silent for a second" : context.errstr);
  return reply;
}

// Takes the place of hiredis's builder of replies, which would allocate and copy each string.
class PartStream {
 public:
  PartStream(redisContext& context, std::function<void(std::string_view)> take)
      : reader_(*context.reader),
        usual_(std::exchange(reader_.fn, &functions_)),
        take_(std::move(take)) {
    reader_.privdata = this;
    // The reader would otherwise free its buffer after each reply.
    reader_.maxbuf = size_t{4} << 20U;
  }
  PartStream(const PartStream&) = delete;
  PartStream& operator=(const PartStream&) = delete;
  ~PartStream() {
    reader_.fn = usual_;
    reader_.reply = nullptr;  // What a broken stream leaves is not hiredis's to free.
  }

  std::string refusal;

 private:
  static void* take_string(const redisReadTask* task, char* data, size_t size) {
    auto& stream = *static_cast<PartStream*>(task->privdata);
    if (task->type == REDIS_REPLY_ERROR) {
      stream.refusal.assign(data, size);
    } else {
      stream.take_({data, size});
    }
    return &stream;
  }

  // For a type that has no function, hiredis makes a placeholder.
  redisReplyObjectFunctions functions_{.createString = take_string, .freeObject = [](void*) {}};
  redisReader& reader_;
  redisReplyObjectFunctions* usual_;
  std::function<void(std::string_view)> take_;
};

std::vector<Valkey::Reply> converse(redisContext& context,
                                    std::span<const Valkey::Command> commands) {
  for (const Valkey::Command& command : commands) append(context, command);
  std::vector<Valkey::Reply> replies(commands.size());
  std::string refusal;
  for (Valkey::Reply& reply : replies) {
    const std::unique_ptr<redisReply, void (*)(void*)> raw(
        static_cast<redisReply*>(await_reply(context)), freeReplyObject);
    reply.number = raw->integer;
    reply.text = std::string_view(raw->str, raw->len);
    // The first refusal in a transaction is the cause of those after it.
    if (raw->type == REDIS_REPLY_ERROR && refusal.empty()) refusal = reply.text;
    flatten(*raw, reply.items, refusal);
  }
  if (!refusal.empty()) throw Refused("{}", refusal);
  return replies;
}

Valkey::Reply ask_one(redisContext& context, const Valkey::Command& command) {
  return converse(context, {&command, 1}).front();
}

void advise_on_eviction(redisContext& context) try {
  if (ask_one(context, {"INFO", "memory"}).text.find("maxmemory_policy:volatile-ttl") ==
      std::string::npos)
    spdlog::warn(
        "remote: give Valkey a maxmemory and the maxmemory-policy volatile-ttl, so that it evicts "
        "pages before handles");
} catch (const Refused&) {  // NOLINT(bugprone-empty-catch): an ACL may count INFO as dangerous.
}

Url checked_url(const std::string& text) {
  std::optional<Url> url = parse_url(text);
  if (url && (url->scheme == "rediss" || url->scheme == "valkeys"))
    throw Error("--cache-remote cannot use TLS; put a tunnel in between");
  if (!url || (url->scheme != "redis" && url->scheme != "valkey") || !url->query.empty() ||
      url->path.find_first_not_of("0123456789", 1) != std::string::npos)
    throw Error(
        "--cache-remote must be like valkey://:PASSWORD@HOST:6379/0, with the password "
        "percent-encoded");
  if (url->port.empty()) url->port = "6379";
  if (url->password.empty()) std::swap(url->user, url->password);
  return std::move(*url);
}

}  // namespace

std::string Valkey::Reply::take_value() {
  if (items.size() == 1) return std::move(items.front());
  std::string value;
  value.reserve(items.empty() ? 0 : items.size() * items.front().size());
  for (const std::string& part : std::exchange(items, {})) value += part;
  return value;
}

std::vector<Valkey::Command> Valkey::set_value(const std::string& key, std::string_view value,
                                               const std::string& seconds) {
  // Under the least limit that can be set, and with its header still in that size of allocation.
  constexpr size_t kPartBytes = (size_t{1} << 20U) - 256;
  std::vector<Command> commands{{"MULTI"}, {"DEL", key}};
  for (size_t at = 0; at < value.size(); at += kPartBytes)
    commands.emplace_back(Command{"RPUSH", key}).emplace_back(value.substr(at, kPartBytes));
  commands.push_back({"EXPIRE", key, seconds});
  commands.push_back({"EXEC"});
  return commands;
}

Valkey::Valkey(const std::string& url) : url_(checked_url(url)) {
  try {
    const Connection connection = connect();
    const std::vector<std::string> hello = ask_one(*connection, {"HELLO", "2"}).items;
    if (std::ranges::count(hello, "cluster") > 0)
      throw Refused("it is in cluster mode, which is not supported");
    advise_on_eviction(*connection);
  } catch (const Refused& refusal) {
    throw Error("--cache-remote {} cannot be used: {}", address(), refusal.what());
  } catch (const Error& error) {
    fail(error.what());
  }
  watcher_ = std::jthread([this](const std::stop_token& stop) { watch(stop); });
}

Valkey::Connection Valkey::connect() const {
  const bool is_ipv6 = url_.host.starts_with('[');
  const std::string host = is_ipv6 ? url_.host.substr(1, url_.host.size() - 2) : url_.host;
  Connection connection(redisConnectWithTimeout(host.c_str(), std::stoi(url_.port), kSilence),
                        redisFree);
  if (!connection || connection->err != 0)
    throw Error("{}", connection ? connection->errstr : "out of memory");
  redisSetTimeout(connection.get(), kSilence);
  redisEnableKeepAlive(connection.get());
  // RESP2 has no pushes, and looking for one would misread a `PartStream`'s placeholder.
  redisSetPushCallback(connection.get(), nullptr);
  try {
    if (!url_.password.empty())
      ask_one(*connection, {"AUTH", url_.user.empty() ? "default" : url_.user, url_.password});
    if (url_.path.size() > 1) ask_one(*connection, {"SELECT", url_.path.substr(1)});
    ask_one(*connection, {"PING"});
  } catch (const Refused& refusal) {
    if (std::string_view(refusal.what()).starts_with("LOADING")) throw Error("it is loading");
    throw;
  }
  return connection;
}

std::optional<std::vector<Valkey::Reply>> Valkey::run(const std::vector<Command>& commands) {
  std::optional<std::vector<Reply>> replies;
  with_connection([&](redisContext& context) { replies = converse(context, commands); });
  return replies;
}

bool Valkey::stream_value(const std::string& key, std::function<void(std::string_view)> take) {
  return with_connection([&](redisContext& context) {
    append(context, get_value(key));
    PartStream stream(context, std::move(take));
    await_reply(context);
    if (!stream.refusal.empty()) throw Refused("{}", stream.refusal);
  });
}

bool Valkey::with_connection(const std::function<void(redisContext&)>& use) {
  constexpr size_t kMostIdle = 16;
  if (!is_up_) return false;
  Connection connection(nullptr, redisFree);
  if (const std::scoped_lock lock(mutex_); !idle_.empty()) {
    connection = std::move(idle_.back());
    idle_.pop_back();
  }
  bool has_succeeded = false;
  try {
    if (!connection) connection = connect();
    use(*connection);
    has_succeeded = true;
  } catch (const Refused& refusal) {
    if (warnings_.allows()) spdlog::warn("remote: {} answers: {}", address(), refusal.what());
  } catch (const Error& error) {
    fail(error.what());
    return false;
  }
  const std::scoped_lock lock(mutex_);
  if (connection && idle_.size() < kMostIdle) idle_.push_back(std::move(connection));
  return has_succeeded;
}

void Valkey::fail(const std::string& cause) {
  const std::scoped_lock lock(mutex_);
  idle_.clear();
  if (is_up_.exchange(false))
    spdlog::warn("remote: {} is down, so we go on without it: {}", address(), cause);
  failed_.notify_one();
}

void Valkey::watch(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  while (failed_.wait(lock, stop, [&] { return !is_up_; }) && !stop.stop_requested()) {
    lock.unlock();
    recover();
    lock.lock();
    failed_.wait_for(lock, stop, std::chrono::milliseconds(500), [] { return false; });
  }
}

void Valkey::recover() try {
  connect();
  is_up_ = true;
  spdlog::info("remote: {} is back", address());
} catch (const Refused& refusal) {
  if (warnings_.allows()) spdlog::warn("remote: {} answers: {}", address(), refusal.what());
} catch (const Error&) {  // NOLINT(bugprone-empty-catch): it is tried again.
}

}  // namespace reprise::remote
