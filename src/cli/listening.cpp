#include "cli/listening.h"

#include <poll.h>
#include <spdlog/spdlog.h>
#include <sys/resource.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <csignal>
#include <cstdlib>
#include <future>

#include "base/error.h"

namespace reprise {
namespace {

// Any thread may get a signal, so the handler passes it on through a pipe.
std::array<int, 2> signal_pipe{};

void catch_stop_signals() {
  if (pipe(signal_pipe.data()) != 0) throw Error("cannot create a pipe");
  for (const int number : {SIGINT, SIGTERM})
    std::signal(number,
                [](int caught) { std::ignore = write(signal_pipe[1], &caught, sizeof caught); });
}

// 0 if none has come in that time. With -1, it waits for one.
int next_stop_signal(int patience_ms) {
  pollfd source{signal_pipe[0], POLLIN};
  int number = 0;
  if (poll(&source, 1, patience_ms) > 0) std::ignore = read(source.fd, &number, sizeof number);
  return number;
}

// A gateway's stream takes four, and the usual limit is 1,024.
void allow_all_files() {
  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = std::max(files.rlim_cur, std::min<rlim_t>(files.rlim_max, 10'240));
  setrlimit(RLIMIT_NOFILE, &files);
}

}  // namespace

ObserverOptions ListenOptions::observing() const {
  ObserverOptions options{.prices = insight::Prices(prices), .record = record};
  options.ledger_bytes = ledger_bytes.value_or(options.ledger_bytes);
  if (options.ledger_bytes > 0 && options.ledger_bytes < 1U << 20U)
    throw Error("--ledger-size must be at least 1MiB, or 0 to keep the ledger in memory");
  return options;
}

std::optional<answers::Options> ListenOptions::answering() const {
  if (!semantic_cache) return std::nullopt;
  answers::Options options = semantic;
  options.limits.tenant_bytes = semantic_bytes.value_or(options.limits.tenant_bytes);
  if (options.limits.tenant_bytes < 4096) throw Error("--semantic-size must be at least 4KiB");
  return options;
}

void listen_until_stopped(HttpServer& server, const ListenOptions& options,
                          const std::string& ready, const std::function<void()>& stop) {
  constexpr int kGlanceMs = 20;
  catch_stop_signals();
  allow_all_files();
  server.open();
  spdlog::info("dashboard: {}/", server.url());
  spdlog::info("{}", ready);
  int number = 0;
  while (number == 0) number = next_stop_signal(-1);

  server.drain();
  const Clock::time_point deadline = Clock::now() + std::chrono::seconds(options.drain_seconds);
  bool is_patient = number == SIGTERM;
  const auto wait_while = [&](const auto& is_busy) {
    while (is_patient && is_busy())
      is_patient = Clock::now() < deadline && next_stop_signal(kGlanceMs) == 0;
  };
  if (is_patient && server.open_requests() > 0)
    spdlog::info("finishing {} open requests", server.open_requests());
  wait_while([&] { return server.open_requests() > 0; });

  spdlog::info("stopping");
  std::atomic<bool> is_stopping = true;
  auto closed = std::async(std::launch::async, [&] {
    stop();
    is_stopping = false;
    server.close();
  });
  wait_while([&] { return is_stopping.load(); });
  // By now, a stalled client, a long step or a slow disk is not waited for.
  if (closed.wait_for(std::chrono::seconds(2)) == std::future_status::ready) return;
  if (is_stopping) spdlog::warn("stopped in mid-work, so the newest pages may not be stored");
  std::_Exit(0);
}

}  // namespace reprise
