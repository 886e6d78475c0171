// For base/ alone.
#pragma once

#include <curl/curl.h>

#include <functional>
#include <memory>

namespace reprise {

/// One thread that runs libcurl's transfers and calls their callbacks. They share idle connections,
/// resolved names, the certificate store and buffers. Safe to use from any other thread.
class CurlLoop {
 public:
  CurlLoop();
  /// REQUIRES: every transfer has ended or been cancelled.
  ~CurlLoop();

  /// `on_end` is the transfer's last callback, and must outlive it.
  void start(CURL* transfer, std::function<void(CURLcode)>& on_end);
  /// Undoes a callback's pause.
  void resume(CURL* transfer);
  /// No callback runs once this has returned.
  void cancel(CURL* transfer);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace reprise
