#include "base/http_stream.h"

#include <curl/curl.h>

#include <atomic>
#include <utility>

#include "base/clock.h"
#include "base/curl_defaults.h"
#include "base/curl_loop.h"
#include "base/text.h"

namespace reprise {

struct HttpStream::Transfer {
  ~Transfer() {
    curl_easy_cleanup(easy);
    curl_slist_free_all(headers);
  }

  void add_header(const std::string& line) { headers = curl_slist_append(headers, line.c_str()); }

  CurlLoop& loop;
  CURL* easy = curl_easy_init();
  curl_slist* headers = nullptr;
  std::function<void(CURLcode)> on_end;
  std::atomic<bool> is_running = false;
};

HttpStream::Pool::Pool() : loop_(std::make_shared<CurlLoop>()) {}

HttpStream::HttpStream(Pool& pool, Call call)
    : call_(std::move(call)), transfer_(new Transfer{*pool.loop_}) {
  if (transfer_->easy == nullptr) throw std::bad_alloc();
  start();
  try {
    const auto lock = wait_for([&] { return has_headers_; });
    if (!has_headers_) throw NetworkError("its reply has no headers");
  } catch (...) {
    cancel();  // While what its callbacks write to is still there.
    throw;
  }
}

HttpStream::~HttpStream() {
  cancel();
}

void HttpStream::cancel() {
  if (transfer_->is_running) transfer_->loop.cancel(transfer_->easy);
}

void HttpStream::start() {
  CURL* curl = transfer_->easy;
  // To libcurl, "name;" is an empty header, and "name:" is none in the place of its own.
  for (const auto& [name, value] : call_.headers)
    transfer_->add_header(value.empty() ? name + ';' : fmt::format("{}: {}", name, value));
  for (const std::string name : {"accept", "content-type", "expect"}) {
    if (header_value(call_.headers, name).empty()) transfer_->add_header(name + ':');
  }
  set_curl_defaults(curl, call_.url);
  curl_easy_setopt(curl, CURLOPT_HTTPHEADER, transfer_->headers);
  curl_easy_setopt(curl, CURLOPT_PATH_AS_IS, 1L);
  // A connection must not be reused as its server closes it, which local ones do after 5 s.
  curl_easy_setopt(curl, CURLOPT_MAXAGE_CONN, call_.url.starts_with("https") ? 30L : 2L);
  curl_easy_setopt(curl, CURLOPT_TCP_KEEPALIVE, 1L);
  // libcurl holds this buffer until the reply ends. Its 64 KiB would double a stream's memory.
  curl_easy_setopt(curl, CURLOPT_UPLOAD_BUFFERSIZE, 16L << 10U);
  curl_easy_setopt(curl, CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
  curl_easy_setopt(curl, CURLOPT_NOBODY, call_.method == "HEAD" ? 1L : 0L);
  if (call_.body) {
    curl_easy_setopt(curl, CURLOPT_POSTFIELDSIZE_LARGE,
                     static_cast<curl_off_t>(call_.body->size()));
    curl_easy_setopt(
        curl, CURLOPT_POSTFIELDS,
        call_.body->data());  // NOLINT(bugprone-suspicious-stringview-data-usage): its size is set.
  }
  curl_easy_setopt(curl, CURLOPT_CUSTOMREQUEST, call_.method.c_str());

  for (const CURLoption data : {CURLOPT_HEADERDATA, CURLOPT_WRITEDATA, CURLOPT_PREREQDATA})
    curl_easy_setopt(curl, data, this);
  curl_easy_setopt(
      curl, CURLOPT_HEADERFUNCTION, +[](char* data, size_t, size_t size, HttpStream* self) {
        self->take_header({data, size});
        return size;
      });
  curl_easy_setopt(
      curl, CURLOPT_WRITEFUNCTION, +[](char* data, size_t, size_t size, HttpStream* self) {
        return self->take_bytes({data, size});
      });
  // libcurl sends a request again if a kept connection dies, which could have it paid for twice.
  curl_easy_setopt(
      curl, CURLOPT_PREREQFUNCTION, +[](HttpStream* self, char*, char*, int, int) {
        return std::exchange(self->was_sent_, true) ? CURL_PREREQFUNC_ABORT : CURL_PREREQFUNC_OK;
      });
  transfer_->on_end = [this](CURLcode result) {
    {
      const std::scoped_lock lock(mutex_);
      result_ = result;
    }
    changed_.notify_one();
    transfer_->is_running = false;
  };
  transfer_->is_running = true;
  transfer_->loop.start(curl, transfer_->on_end);
}

void HttpStream::take_header(std::string_view line) {
  if (has_headers_) return;
  if (trim(line).empty()) {
    long status = 0;
    long version = 0;
    curl_easy_getinfo(transfer_->easy, CURLINFO_RESPONSE_CODE, &status);
    curl_easy_getinfo(transfer_->easy, CURLINFO_HTTP_VERSION, &version);
    status_ = static_cast<int>(status);
    is_http2_ = version >= CURL_HTTP_VERSION_2_0;
    // llama-server closes its connection just after a stream, and does not say so.
    if (!is_http2_ && header_value(headers_, "content-type").starts_with("text/event-stream"))
      curl_easy_setopt(transfer_->easy, CURLOPT_FORBID_REUSE, 1L);
    const std::scoped_lock lock(mutex_);
    has_headers_ = status >= 200;
    changed_.notify_one();
  } else if (line.starts_with("HTTP/")) {
    headers_.clear();
  } else if (const size_t colon = line.find(':'); colon != std::string_view::npos) {
    headers_.emplace_back(lowercase(line.substr(0, colon)), trim(line.substr(colon + 1)));
  }
}

// A slow reader pauses the transfer, and so slows the server.
size_t HttpStream::take_bytes(std::string_view bytes) {
  constexpr size_t kMostPending = size_t{256} << 10U;
  std::unique_lock lock(mutex_);
  is_paused_ = pending_.size() >= kMostPending;
  if (is_paused_) return CURL_WRITEFUNC_PAUSE;
  pending_ += bytes;
  lock.unlock();
  changed_.notify_one();
  return bytes.size();
}

std::unique_lock<std::mutex> HttpStream::wait_for(const std::function<bool()>& has_come) {
  // Thousands of streams may wait at once, and each of their wake-ups costs.
  constexpr std::chrono::seconds kNap{1};
  const Clock::time_point deadline = Clock::now() + call_.patience;
  std::unique_lock lock(mutex_);
  const auto is_over = [&] {
    if (call_.stop.stop_requested() && !result_) throw NetworkStopped("the server is stopping");
    return has_come() || result_;
  };
  while (!changed_.wait_for(lock, kNap, is_over)) {
    if (Clock::now() >= deadline)
      throw NetworkStall("it was silent for {} s", call_.patience.count());
    lock.unlock();
    call_.on_wait();
    lock.lock();
  }
  if (has_come() || result_ == CURLE_OK) return lock;
  const int cause = result_ == CURLE_ABORTED_BY_CALLBACK ? CURLE_GOT_NOTHING : *result_;
  throw NetworkError("{}", curl_easy_strerror(static_cast<CURLcode>(cause)));
}

bool HttpStream::is_framed() const {
  return is_http2_ || !header_value(headers_, "content-length").empty() ||
         !header_value(headers_, "transfer-encoding").empty();
}

std::string HttpStream::read() {
  auto lock = wait_for([&] { return !pending_.empty(); });
  std::string bytes = std::exchange(pending_, {});
  const bool was_paused = std::exchange(is_paused_, false);
  lock.unlock();
  if (was_paused) transfer_->loop.resume(transfer_->easy);
  return bytes;
}

}  // namespace reprise
