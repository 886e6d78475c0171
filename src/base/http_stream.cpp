#include "base/http_stream.h"

#include <curl/curl.h>

#include <utility>

#include "base/clock.h"
#include "base/curl_defaults.h"
#include "base/text.h"

namespace reprise {
namespace {

bool is_multiplexed(CURL* curl) {
  long version = 0;
  curl_easy_getinfo(curl, CURLINFO_HTTP_VERSION, &version);
  return version >= CURL_HTTP_VERSION_2_0;
}

}  // namespace

// The multi handle owns the connection, and lets its one transfer be read step by step.
struct HttpStream::Link {
  Link() = default;
  Link(const Link&) = delete;
  Link& operator=(const Link&) = delete;
  ~Link() {
    clear();
    curl_easy_cleanup(easy);
    curl_multi_cleanup(multi);
  }

  void clear() {
    curl_multi_remove_handle(multi, easy);
    curl_easy_reset(easy);
    curl_slist_free_all(std::exchange(headers, nullptr));
  }

  void add_header(const std::string& line) { headers = curl_slist_append(headers, line.c_str()); }

  CURLM* multi = curl_multi_init();
  CURL* easy = curl_easy_init();
  curl_slist* headers = nullptr;
};

HttpStream::HttpStream(Pool& pool, Call call) : pool_(pool), call_(std::move(call)) {
  if (const std::scoped_lock lock(pool.mutex_); !pool.idle_.empty()) {
    link_ = std::move(pool.idle_.back());
    pool.idle_.pop_back();
  }
  if (!link_) link_ = std::make_shared<Link>();
  if (link_->multi == nullptr || link_->easy == nullptr) throw NetworkError("no file is left");
  try {
    start();
    wait_for([&] { return has_headers_; });
    if (!has_headers_) throw NetworkError("its reply has no headers");
  } catch (...) {
    link_.reset();  // While what its callbacks write to is still there.
    throw;
  }
}

HttpStream::~HttpStream() {
  constexpr size_t kMostIdle = 64;
  std::shared_ptr<Link> link = std::move(link_);
  // llama-server closes its connection just after a stream, and does not say so.
  if (result_ != CURLE_OK ||
      (!is_multiplexed(link->easy) &&
       header_value(headers_, "content-type").starts_with("text/event-stream")))
    return;
  link->clear();
  const std::scoped_lock lock(pool_.mutex_);
  if (pool_.idle_.size() < kMostIdle) pool_.idle_.push_back(std::move(link));
}

void HttpStream::start() {
  CURL* curl = link_->easy;
  // To libcurl, "name;" is an empty header, and "name:" is none in the place of its own.
  for (const auto& [name, value] : call_.headers)
    link_->add_header(value.empty() ? name + ';' : fmt::format("{}: {}", name, value));
  for (const std::string name : {"accept", "content-type", "expect"}) {
    if (header_value(call_.headers, name).empty()) link_->add_header(name + ':');
  }
  set_curl_defaults(curl, call_.url);
  curl_easy_setopt(curl, CURLOPT_HTTPHEADER, link_->headers);
  curl_easy_setopt(curl, CURLOPT_PATH_AS_IS, 1L);
  // A connection must not be reused as its server closes it, which local ones do after 5 s.
  curl_easy_setopt(curl, CURLOPT_MAXAGE_CONN, call_.url.starts_with("https") ? 30L : 2L);
  curl_easy_setopt(curl, CURLOPT_TCP_KEEPALIVE, 1L);
  // libcurl holds this buffer until the reply ends. Its 64 KiB would be half of a stream's memory.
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
        self->pending_.append(data, size);
        return size;
      });
  // libcurl sends a request again if a kept connection dies, which could have it paid for twice.
  curl_easy_setopt(
      curl, CURLOPT_PREREQFUNCTION, +[](HttpStream* self, char*, char*, int, int) {
        return std::exchange(self->was_sent_, true) ? CURL_PREREQFUNC_ABORT : CURL_PREREQFUNC_OK;
      });
  curl_multi_add_handle(link_->multi, curl);
}

void HttpStream::take_header(std::string_view line) {
  if (has_headers_) return;
  if (trim(line).empty()) {
    long status = 0;
    curl_easy_getinfo(link_->easy, CURLINFO_RESPONSE_CODE, &status);
    status_ = static_cast<int>(status);
    has_headers_ = status >= 200;
  } else if (line.starts_with("HTTP/")) {
    headers_.clear();
  } else if (const size_t colon = line.find(':'); colon != std::string_view::npos) {
    headers_.emplace_back(lowercase(line.substr(0, colon)), trim(line.substr(colon + 1)));
  }
}

void HttpStream::wait_for(const std::function<bool()>& has_come) {
  constexpr int kNapMs = 200;
  const Clock::time_point deadline = Clock::now() + call_.patience;
  while (!has_come() && !result_) {
    int count = 0;
    curl_multi_perform(link_->multi, &count);
    if (const CURLMsg* end = curl_multi_info_read(link_->multi, &count)) result_ = end->data.result;
    if (has_come() || result_) break;
    if (Clock::now() > deadline)
      throw NetworkStall("it was silent for {} s", call_.patience.count());
    curl_multi_poll(link_->multi, nullptr, 0, kNapMs, &count);
    if (count == 0) call_.on_wait();
  }
  if (has_come() || result_ == CURLE_OK) return;
  const int cause = result_ == CURLE_ABORTED_BY_CALLBACK ? CURLE_GOT_NOTHING : *result_;
  throw NetworkError("{}", curl_easy_strerror(static_cast<CURLcode>(cause)));
}

bool HttpStream::is_framed() const {
  return is_multiplexed(link_->easy) || !header_value(headers_, "content-length").empty() ||
         !header_value(headers_, "transfer-encoding").empty();
}

std::string HttpStream::read() {
  wait_for([&] { return !pending_.empty(); });
  return std::exchange(pending_, {});
}

}  // namespace reprise
