#include "base/curl_loop.h"

#include <boost/asio/io_context.hpp>
#include <boost/asio/posix/stream_descriptor.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/use_future.hpp>
#include <thread>
#include <unordered_map>

#include "base/error.h"

namespace reprise {

namespace asio = boost::asio;

// libcurl says which sockets to watch, so an event costs the same however many transfers are open.
struct CurlLoop::State {
  struct Watch {
    asio::posix::stream_descriptor socket;
    // Sets of CURL_POLL_IN and CURL_POLL_OUT.
    int wanted = 0;
    int awaited = 0;
  };

  static int on_socket(CURL* /*transfer*/, int socket, int wanted, State* self, void* /*unused*/) {
    std::shared_ptr<Watch>& watch = self->watches[socket];
    if (!watch) watch = std::make_shared<Watch>(Watch{{self->io, socket}});
    watch->wanted = wanted & CURL_POLL_INOUT;
    self->await(watch);
    if (wanted != CURL_POLL_REMOVE) return 0;
    watch->socket.release();  // libcurl closes it.
    self->watches.erase(socket);
    return 0;
  }

  static int on_timeout(CURLM* /*multi*/, long milliseconds, State* self) {
    self->timer.expires_after(std::chrono::milliseconds(milliseconds));
    if (milliseconds < 0) return 0;
    self->timer.async_wait([self](boost::system::error_code is_cancelled) {
      if (!is_cancelled) self->advance(CURL_SOCKET_TIMEOUT, 0);
    });
    return 0;
  }

  void await(const std::shared_ptr<Watch>& watch) {
    for (const int event : {CURL_POLL_IN, CURL_POLL_OUT}) {
      if ((watch->wanted & ~watch->awaited & event) == 0) continue;
      watch->awaited |= event;
      using Socket = asio::posix::stream_descriptor;
      watch->socket.async_wait(event == CURL_POLL_IN ? Socket::wait_read : Socket::wait_write,
                               [this, watch, event](boost::system::error_code) {
                                 watch->awaited &= ~event;
                                 if ((watch->wanted & event) == 0) return;
                                 advance(watch->socket.native_handle(), event);
                                 await(watch);
                               });
    }
  }

  void advance(int socket, int event) const {
    int count = 0;
    curl_multi_socket_action(multi.get(), socket, event, &count);
    while (const CURLMsg* message = curl_multi_info_read(multi.get(), &count)) {
      const CURLMsg end = *message;
      std::function<void(CURLcode)>* on_end = nullptr;
      curl_easy_getinfo(end.easy_handle, CURLINFO_PRIVATE, &on_end);
      curl_multi_remove_handle(multi.get(), end.easy_handle);
      (*on_end)(end.data.result);
    }
  }

  asio::io_context io{1};
  asio::steady_timer timer{io};
  std::unordered_map<int, std::shared_ptr<Watch>> watches;
  // After the above, since it reports the sockets that it closes at its end.
  std::unique_ptr<CURLM, CURLMcode (*)(CURLM*)> multi{curl_multi_init(), curl_multi_cleanup};
  std::thread thread;
};

CurlLoop::CurlLoop() : state_(std::make_unique<State>()) {
  CURLM* multi = state_->multi.get();
  if (multi == nullptr) throw Error("libcurl cannot start");
  curl_multi_setopt(multi, CURLMOPT_SOCKETFUNCTION, &State::on_socket);
  curl_multi_setopt(multi, CURLMOPT_SOCKETDATA, state_.get());
  curl_multi_setopt(multi, CURLMOPT_TIMERFUNCTION, &State::on_timeout);
  curl_multi_setopt(multi, CURLMOPT_TIMERDATA, state_.get());
  // On a shared connection, a paused transfer would pile up, and one failure would end many.
  curl_multi_setopt(multi, CURLMOPT_PIPELINING, CURLPIPE_NOTHING);
  state_->thread =
      std::thread([&io = state_->io, work = make_work_guard(state_->io)] { io.run(); });
}

CurlLoop::~CurlLoop() {
  state_->io.stop();
  state_->thread.join();
}

void CurlLoop::start(CURL* transfer, std::function<void(CURLcode)>& on_end) {
  curl_easy_setopt(transfer, CURLOPT_PRIVATE, &on_end);
  asio::post(state_->io, [this, transfer, &on_end] {
    if (curl_multi_add_handle(state_->multi.get(), transfer) != CURLM_OK) on_end(CURLE_FAILED_INIT);
    state_->advance(CURL_SOCKET_TIMEOUT, 0);
  });
}

void CurlLoop::resume(CURL* transfer) {
  const auto resume = [&] { curl_easy_pause(transfer, CURLPAUSE_CONT); };
  asio::post(state_->io, asio::use_future(resume)).wait();
}

void CurlLoop::cancel(CURL* transfer) {
  const auto remove = [&] { curl_multi_remove_handle(state_->multi.get(), transfer); };
  asio::post(state_->io, asio::use_future(remove)).wait();
}

}  // namespace reprise
