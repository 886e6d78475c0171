#include "http/listener.h"

#include <spdlog/spdlog.h>
#include <sys/resource.h>

#include <atomic>
#include <boost/asio/co_spawn.hpp>
#include <boost/asio/detached.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/strand.hpp>
#include <boost/scope/scope_exit.hpp>
#include <condition_variable>
#include <mutex>
#include <thread>

#include "base/error.h"
#include "http/connection.h"

namespace reprise {
namespace {

namespace asio = boost::asio;
using asio::ip::tcp;
using boost::scope::scope_exit;

// Raises the process's limit on open files, which is usually 1,024. A gateway's stream takes two,
// and more while it connects. The rest are for the cache and the stores.
size_t make_room_for_connections() {
  rlimit files{};
  // Some versions of macOS refuse more than the first.
  for (const rlim_t wanted : {10'240, 40'000}) {
    getrlimit(RLIMIT_NOFILE, &files);
    files.rlim_cur = std::max(files.rlim_cur, std::min(files.rlim_max, wanted));
    setrlimit(RLIMIT_NOFILE, &files);
  }
  getrlimit(RLIMIT_NOFILE, &files);
  return std::min<size_t>(files.rlim_cur / 4, 10'000);
}

tcp::acceptor listen_on(asio::io_context& io, const std::string& host, int port) {
  boost::system::error_code error;
  std::string cause = "no such address";
  for (const auto& address : tcp::resolver(io).resolve(host, std::to_string(port), error)) {
    try {
      return {io, address.endpoint()};
    } catch (const boost::system::system_error& failure) {
      if (failure.code() == asio::error::address_in_use)
        throw Error("port {} is in use; choose another with --port", port);
      cause = failure.code().message();
    }
  }
  throw Error("cannot listen on {} port {}: {}; check --host and --port", host, port, cause);
}

}  // namespace

// The thread that has read a request also answers it, which saves two hand-overs. Before it blocks,
// it makes sure that another thread is free to run the event loop.
struct HttpListener::State {
  asio::awaitable<void> accept() {
    while (true) {
      try {
        tcp::socket socket = co_await acceptor.async_accept(asio::make_strand(io));
        if (connections >= max_connections) continue;
        const auto strand = socket.get_executor();
        asio::co_spawn(strand, serve(std::move(socket)), asio::detached);
        continue;
      } catch (const std::exception& error) {
        spdlog::debug("a connection waits, because {}", error.what());
      }
      // Files or memory have run out, and the connection is still queued.
      co_await asio::steady_timer(io, std::chrono::milliseconds(10)).async_wait();
    }
  }

  asio::awaitable<void> serve(tcp::socket socket) {
    ++connections;
    const scope_exit closed([this] { --connections; });
    HttpConnection connection(std::move(socket));
    for (bool goes_on = true; goes_on;) {
      co_await connection.await_request();
      ++requests;
      const scope_exit answered([this] { --requests; });
      HttpRequest request;
      std::exception_ptr refusal;
      try {
        co_await connection.read(request, admit);
      } catch (const RequestError&) {
        refusal = std::current_exception();
      }
      if (!leave_loop()) co_return;
      const scope_exit rejoined([this] { ++free_threads; });
      goes_on = connection.write(answer(request, refusal));
    }
    co_await connection.linger();
  }

  // False if no thread can take this one's place.
  bool leave_loop() {
    const std::scoped_lock lock(mutex);
    try {
      if (free_threads == 1) add_thread();
    } catch (const std::system_error& error) {
      if (!std::exchange(is_refusing, true))
        spdlog::warn("requests past {} are refused, because no thread can be started: {}",
                     threads - 1, error.what());
      return false;
    }
    is_refusing = false;
    --free_threads;
    return true;
  }

  // REQUIRES: `mutex` is held.
  void add_thread() {
    std::thread([this] {
      constexpr size_t kSpareThreads = 64;
      std::unique_lock lock(mutex, std::defer_lock);
      for (;; lock.unlock()) {
        io.run_one();
        lock.lock();
        if (io.stopped() || free_threads > kSpareThreads) break;
      }
      --free_threads;
      --threads;
      std::notify_all_at_thread_exit(thread_ended, std::move(lock));
    }).detach();
    ++free_threads;
    ++threads;
  }

  Admit admit;
  Answer answer;
  size_t max_connections = make_room_for_connections();
  // Before `io`, whose destruction ends the connections that count in them.
  std::atomic<size_t> connections = 0;
  std::atomic<size_t> requests = 0;
  asio::io_context io;
  tcp::acceptor acceptor{io};

  std::mutex mutex;
  std::condition_variable thread_ended;
  size_t threads = 0;
  std::atomic<size_t> free_threads =
      0;  // Those that answer no request. It falls only under `mutex`.
  bool is_refusing = false;
};

HttpListener::HttpListener(const std::string& host, int port, Admit admit, Answer answer)
    : state_(new State{std::move(admit), std::move(answer)}) {
  state_->acceptor = listen_on(state_->io, host, port);
  asio::co_spawn(state_->io, state_->accept(), asio::detached);
  const std::scoped_lock lock(state_->mutex);
  state_->add_thread();
}

HttpListener::~HttpListener() {
  state_->io.stop();
  std::unique_lock lock(state_->mutex);
  state_->thread_ended.wait(lock, [&] { return state_->threads == 0; });
}

int HttpListener::port() const {
  return state_->acceptor.local_endpoint().port();
}

size_t HttpListener::open_requests() const {
  return state_->requests;
}

}  // namespace reprise
