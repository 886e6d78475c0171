// Beast's headers are slow to compile, so only the listener includes this.
#pragma once

#include <boost/asio/awaitable.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/core/tcp_stream.hpp>
#include <boost/beast/http.hpp>
#include <optional>

#include "http/listener.h"

namespace reprise {

/// One client's HTTP/1.1. What is awaited holds no thread, and throws if the socket fails or
/// stalls.
class HttpConnection {
 public:
  /// The socket's executor must be a strand.
  explicit HttpConnection(boost::asio::ip::tcp::socket socket);

  boost::asio::awaitable<void> await_request();
  /// Throws RequestError, and then leaves in `request` what is known of it.
  boost::asio::awaitable<void> read(HttpRequest& request, const HttpListener::Admit& admit);
  /// Blocks. Returns whether another request may follow.
  bool write(const WireReply& reply);
  /// Drops what the client still sends, since closing on unread bytes would destroy the reply.
  boost::asio::awaitable<void> linger();

 private:
  bool send(std::string_view bytes);
  bool is_closed();

  boost::beast::tcp_stream stream_;
  boost::beast::flat_buffer buffer_;
  std::optional<boost::beast::http::request_parser<boost::beast::http::string_body>> parser_;
  bool is_read_ = false;  // The last request, to its end.
};

}  // namespace reprise
