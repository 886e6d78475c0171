#pragma once

#include <sys/types.h>

#include <string>
#include <vector>

#include "base/files.h"

namespace reprise::bench {

/// A server that runs as a child process, on a free loopback port, while this object lasts. On
/// Linux it also ends with the thread that made it.
class ServerProcess {
 public:
  /// Adds `--host` and `--port` to the command, and waits for `/health`. Throws Error, with the
  /// server's last words, if it ends before that.
  explicit ServerProcess(std::vector<std::string> command);
  ServerProcess(const ServerProcess&) = delete;
  ServerProcess& operator=(const ServerProcess&) = delete;
  ~ServerProcess();

  const std::string& url() const { return url_; }
  /// All that it has printed so far.
  std::string log() const;

 private:
  std::string url_;
  FileHandle log_;
  pid_t process_ = 0;
};

}  // namespace reprise::bench
