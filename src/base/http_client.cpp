#include "base/http_client.h"

#include <curl/curl.h>

#include <exception>
#include <memory>

#include "base/curl_defaults.h"
#include "base/text.h"
#include "base/url.h"

namespace reprise {
namespace {

struct Transfer {
  const HttpCall& call;
  CURL* curl;
  HttpReply reply;
  std::exception_ptr failure;
};

size_t on_header(char* data, size_t /*one*/, size_t size, Transfer* transfer) {
  const std::string_view line(data, size);
  if (const size_t colon = line.find(':'); colon != std::string_view::npos) {
    transfer->reply.headers[lowercase(line.substr(0, colon))] = trim(line.substr(colon + 1));
  }
  return size;
}

size_t on_body(char* data, size_t /*one*/, size_t size, Transfer* transfer) {
  HttpReply& reply = transfer->reply;
  curl_easy_getinfo(transfer->curl, CURLINFO_RESPONSE_CODE, &reply.status);
  try {
    if (transfer->call.on_body && reply.ok()) {
      transfer->call.on_body(reply.status, {data, size});
    } else {
      // Of an error in place of a download, the start says enough.
      constexpr size_t kEnough = size_t{1} << 20U;
      if (!transfer->call.on_body || reply.body.size() < kEnough) reply.body.append(data, size);
    }
    return size;
  } catch (...) {
    transfer->failure = std::current_exception();
    return CURL_WRITEFUNC_ERROR;
  }
}

}  // namespace

HttpReply http_call(const HttpCall& call) {
  const std::unique_ptr<CURL, void (*)(CURL*)> handle(curl_easy_init(), curl_easy_cleanup);
  std::unique_ptr<curl_slist, void (*)(curl_slist*)> headers(nullptr, curl_slist_free_all);
  for (const std::string& header : call.headers) {
    headers.reset(curl_slist_append(headers.release(), header.c_str()));
  }

  CURL* curl = handle.get();
  Transfer transfer{call, curl};
  set_curl_defaults(curl, call.url);
  curl_easy_setopt(curl, CURLOPT_USERAGENT, "reprise/" REPRISE_VERSION);
  curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers.get());
  curl_easy_setopt(curl, CURLOPT_FOLLOWLOCATION, call.follows_redirects ? 1L : 0L);
  curl_easy_setopt(curl, CURLOPT_TIMEOUT, call.most_seconds);
  curl_easy_setopt(curl, CURLOPT_NOBODY, call.head ? 1L : 0L);
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, call.stall_seconds);
  curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, on_header);
  curl_easy_setopt(curl, CURLOPT_HEADERDATA, &transfer);
  curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_body);
  curl_easy_setopt(curl, CURLOPT_WRITEDATA, &transfer);
  if (!call.token.empty()) {
    curl_easy_setopt(curl, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
    curl_easy_setopt(curl, CURLOPT_XOAUTH2_BEARER, call.token.c_str());
  }
  if (call.body) {
    curl_easy_setopt(curl, CURLOPT_POSTFIELDSIZE_LARGE, static_cast<curl_off_t>(call.body->size()));
    curl_easy_setopt(curl, CURLOPT_POSTFIELDS, call.body->data());
  }

  const CURLcode code = curl_easy_perform(curl);
  if (transfer.failure) std::rethrow_exception(transfer.failure);
  if (code != CURLE_OK) throw NetworkError("{}: {}", call.url, curl_easy_strerror(code));
  curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &transfer.reply.status);
  return std::move(transfer.reply);
}

std::string escape_url_path(std::string_view path) {
  std::string escaped;
  for (const char c : path) escaped += c == '/' ? "/" : percent_encode({&c, 1});
  return escaped;
}

}  // namespace reprise
