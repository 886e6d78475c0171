#include "http/connection.h"

#include <poll.h>

#include <boost/asio/redirect_error.hpp>
#include <boost/asio/write.hpp>
#include <boost/beast/core/buffers_to_string.hpp>
#include <sstream>

#include "base/digest.h"
#include "base/error.h"
#include "base/size.h"
#include "base/text.h"
#include "base/url.h"

namespace reprise {
namespace {

namespace asio = boost::asio;
namespace wire = boost::beast::http;

// Longer than clients keep an idle connection, so that we never close one as they reuse it.
constexpr std::chrono::seconds kKeepAlive{120};
constexpr std::chrono::seconds kStall{60};
constexpr size_t kMaxLineBytes = size_t{8} << 10U;
constexpr size_t kMaxHeadBytes = size_t{64} << 10U;
constexpr size_t kReadBytes = size_t{64} << 10U;
constexpr std::string_view kContinue = "HTTP/1.1 100 Continue\r\n\r\n";

void set_target(HttpRequest& request, std::string_view target) {
  request.target = target = target.substr(0, target.find('#'));
  const size_t mark = std::min(target.find('?'), target.size());
  request.path = percent_decode(target.substr(0, mark));
  std::string query(target.substr(std::min(mark + 1, target.size())));
  std::ranges::replace(query, '+', ' ');
  std::istringstream pairs(query);
  for (std::string pair; std::getline(pairs, pair, '&');) {
    const size_t equals = pair.find('=');
    request.query.emplace(percent_decode(pair.substr(0, equals)),
                          equals == pair.npos ? "" : percent_decode(pair.substr(equals + 1)));
  }
}

std::string head_of(const WireReply& reply, unsigned version, bool keeps_alive) {
  wire::response<wire::empty_body> message;
  message.version(version);
  message.result(reply.status);
  for (const auto& [name, value] : reply.headers) message.insert(name, value);
  message.keep_alive(keeps_alive);
  if (keeps_alive) message.set("Keep-Alive", fmt::format("timeout={}", kKeepAlive.count()));
  if (reply.stream) {
    message.chunked(version > 10);
  } else if (!message.has_content_length() && reply.status != 204 && reply.status != 304) {
    message.content_length(reply.body.size());
  }
  return (std::ostringstream() << message.base()).str();
}

}  // namespace

HttpConnection::HttpConnection(asio::ip::tcp::socket socket)
    : stream_(std::move(socket)), buffer_(kMaxHeadBytes + kReadBytes) {
  stream_.socket().set_option(asio::ip::tcp::no_delay(true));
  stream_.socket().non_blocking(true);
}

asio::awaitable<void> HttpConnection::await_request() {
  constexpr size_t kUsualHeadBytes = 1024;
  parser_.emplace();
  stream_.expires_after(kKeepAlive);
  while (true) {
    // Some clients send an empty line after a body.
    const std::string_view waiting(static_cast<const char*>(buffer_.data().data()), buffer_.size());
    buffer_.consume(waiting.find_first_not_of("\r\n"));
    if (buffer_.size() > 0) co_return;
    buffer_.commit(co_await stream_.async_read_some(buffer_.prepare(kUsualHeadBytes)));
  }
}

asio::awaitable<void> HttpConnection::read(HttpRequest& request, const HttpListener::Admit& admit) {
  boost::system::error_code error;
  auto& message = parser_->get();
  is_read_ = false;
  parser_->header_limit(kMaxHeadBytes);
  parser_->body_limit(boost::none);
  stream_.expires_after(kStall);
  co_await wire::async_read_header(stream_, buffer_, *parser_, asio::redirect_error(error));
  request = {.id = random_hex(24),
             .received = Clock::now(),
             .client_gone = [this] { return is_closed(); },
             .method = message.method_string()};
  set_target(request, message.target());
  size_t longest = message.target().size();
  for (const auto& field : message) {
    request.headers.emplace_back(lowercase(field.name_string()), field.value());
    longest = std::max(longest, field.name_string().size() + field.value().size());
  }
  // Beast would read a body of an unknown coding as the next request.
  if (error || longest > kMaxLineBytes ||
      (message.contains(wire::field::transfer_encoding) && !parser_->chunked())) {
    throw RequestError(Fault::kInvalid, "",
                       "the request is not HTTP, its path or a header is over 8 KiB, or all its "
                       "headers are over 64 KiB");
  }

  const size_t most = admit(request);
  parser_->body_limit(most);
  parser_->eager(true);
  if (parser_->content_length().value_or(0) > most) error = wire::error::body_limit;
  if (!error && lowercase(message[wire::field::expect]) == "100-continue")
    co_await asio::async_write(stream_, asio::buffer(kContinue));
  while (!error && !parser_->is_done()) {
    // Beast reads as much as the buffer has room for.
    buffer_.reserve(std::min<size_t>(parser_->content_length().value_or(most), kReadBytes));
    stream_.expires_after(kStall);
    co_await wire::async_read_some(stream_, buffer_, *parser_, asio::redirect_error(error));
  }
  buffer_.shrink_to_fit();
  request.body = std::move(message.body());
  if (error == wire::error::body_limit) {
    throw RequestError(Fault::kTooLarge, "", "the request body is larger than the limit of {}",
                       format_size(most));
  }
  if (error) throw RequestError(Fault::kInvalid, "", "the request body is cut short");
  is_read_ = true;
}

bool HttpConnection::write(const WireReply& reply) {
  const auto& request = parser_->get();
  const bool is_head = request.method() == wire::verb::head;
  // Without chunks, which HTTP/1.0 lacks, a stream ends with its connection.
  const bool has_chunks = request.version() > 10;
  const bool keeps_alive = is_read_ && request.keep_alive() && (has_chunks || !reply.stream);
  if (!send(head_of(reply, request.version(), keeps_alive)
                .append(is_head ? std::string_view() : reply.body)))
    return false;
  if (is_head || !reply.stream) return keeps_alive;

  bool is_whole = true;
  const auto send_chunk = [&](std::string_view bytes) {
    return has_chunks ? send(boost::beast::buffers_to_string(wire::make_chunk(asio::buffer(bytes))))
                      : send(bytes);
  };
  reply.stream([&](std::string_view bytes) {
    return is_whole = is_whole && (bytes.empty() || send_chunk(bytes));
  });
  // An empty chunk ends the body.
  return is_whole && send_chunk({}) && keeps_alive;
}

// Asio's blocking writes have no timeout.
bool HttpConnection::send(std::string_view bytes) {
  constexpr int kStallMs = std::chrono::milliseconds(kStall).count();
  pollfd room{stream_.socket().native_handle(), POLLOUT};
  while (!bytes.empty()) {
    boost::system::error_code error;
    bytes.remove_prefix(stream_.socket().write_some(asio::buffer(bytes), error));
    if (error && (error != asio::error::would_block || poll(&room, 1, kStallMs) == 0)) return false;
  }
  return true;
}

bool HttpConnection::is_closed() {
  std::array<char, 1> next{};
  boost::system::error_code error;
  stream_.socket().receive(asio::buffer(next), asio::socket_base::message_peek, error);
  return error && error != asio::error::would_block;
}

asio::awaitable<void> HttpConnection::linger() {
  stream_.socket().shutdown(asio::socket_base::shutdown_send);
  stream_.expires_after(kStall);
  buffer_.clear();
  while (!is_read_) co_await stream_.async_read_some(buffer_.prepare(kReadBytes));
}

}  // namespace reprise
