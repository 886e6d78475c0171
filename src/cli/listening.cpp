#include "cli/listening.h"

#include <poll.h>
#include <spdlog/spdlog.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <csignal>
#include <cstdlib>
#include <future>

#include "base/error.h"
#include "base/workers.h"

namespace reprise {
namespace {

// Any thread may get a signal, so the handler passes it on through a pipe.
std::array<int, 2> signal_pipe{};

void catch_signal(int number) {
  std::signal(number,
              [](int caught) { std::ignore = write(signal_pipe[1], &caught, sizeof caught); });
}

// As under nohup.
bool is_ignored(int number) {
  struct sigaction action{};
  return sigaction(number, nullptr, &action) == 0 && action.sa_handler == SIG_IGN;
}

}  // namespace

TelemetryOptions ListenOptions::observing() const {
  TelemetryOptions options{.prices = insight::Prices(prices), .record = record};
  options.ledger_bytes = ledger_bytes.value_or(options.ledger_bytes);
  if (options.ledger_bytes > 0 && options.ledger_bytes < 1U << 20U)
    throw Error("--ledger-size must be at least 1MiB, or 0 to keep the ledger in memory");
  for (size_t number = 0; const std::string& key : access.keys)
    options.tenant_names[insight::tenant_label(tenant_of_key(key))] =
        fmt::format("--api-key no. {}", ++number);
  return options;
}

std::optional<semantic::Options> ListenOptions::answering() const {
  if (!semantic_cache) return std::nullopt;
  semantic::Options options = semantic;
  options.limits.tenant_bytes = semantic_bytes.value_or(options.limits.tenant_bytes);
  if (options.limits.tenant_bytes < 4096) throw Error("--semantic-size must be at least 4KiB");
  return options;
}

Service::Service(const ListenOptions& options)
    : keys_file_(options.access.keys_file),
      drain_seconds_(options.drain_seconds),
      had_terminal_(isatty(STDERR_FILENO) != 0),
      access_(options.access, options.host),
      server_(options.host, options.port, access_) {
  if (pipe(signal_pipe.data()) != 0) throw Error("cannot create a pipe");
  if (!keys_file_.empty()) catch_signal(SIGHUP);
}

// 0 if none has come in that time, which with -1 has no limit. It reloads the keys meanwhile.
int Service::next_stop_signal(int patience_ms) {
  pollfd source{signal_pipe[0], POLLIN};
  int number = 0;
  while (poll(&source, 1, patience_ms) > 0 && read(source.fd, &number, sizeof number) > 0) {
    // A terminal that has been closed sends SIGHUP too, and is then no terminal any more.
    if (number != SIGHUP || keys_file_.empty() || (had_terminal_ && isatty(STDERR_FILENO) == 0))
      return number;
    reload_keys();
  }
  return 0;
}

void Service::reload_keys() {
  try {
    spdlog::info("keys: {} after reading {} again", access_.reload(), keys_file_);
  } catch (const Error& error) {
    spdlog::error("keys: the old ones stay, because {}", error.what());
  }
}

void Service::run(const std::string& ready, const std::function<void()>& stop) {
  constexpr int kGlanceMs = 20;
  for (const int number : {SIGINT, SIGTERM}) catch_signal(number);
  if (!is_ignored(SIGHUP)) catch_signal(SIGHUP);
  std::atomic<bool> is_stopping = true;
  std::packaged_task<void()> close([&] {
    stop();
    is_stopping = false;
    server_.close();
  });
  // It starts now, because connections may later take all the threads that the system allows.
  Workers closer(1);
  // A key that was revoked while the server loaded is never let in.
  int number = next_stop_signal(0);
  server_.open();
  spdlog::info("dashboard: {}/", server_.url());
  spdlog::info("{}", ready);
  while (number == 0) number = next_stop_signal(-1);

  server_.drain();
  const Clock::time_point deadline = Clock::now() + std::chrono::seconds(drain_seconds_);
  bool is_patient = number == SIGTERM;
  const auto wait_while = [&](const auto& is_busy) {
    while (is_patient && is_busy())
      is_patient = Clock::now() < deadline && next_stop_signal(kGlanceMs) == 0;
  };
  if (is_patient && server_.open_requests() > 0)
    spdlog::info("finishing {} open requests", server_.open_requests());
  wait_while([&] { return server_.open_requests() > 0; });

  spdlog::info("stopping");
  const std::future<void> closed = close.get_future();
  closer.post([&] { close(); });
  wait_while([&] { return is_stopping.load(); });
  // By now, a stalled client, a long step or a slow disk is not waited for.
  if (closed.wait_for(std::chrono::seconds(2)) == std::future_status::ready) return;
  if (is_stopping) spdlog::warn("stopped in mid-work, so the newest pages may not be stored");
  std::_Exit(0);
}

}  // namespace reprise
