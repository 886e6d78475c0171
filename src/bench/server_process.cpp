#include "bench/server_process.h"

#include <netinet/in.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>
#ifdef __linux__
#include <sys/prctl.h>
#endif

#include <array>
#include <csignal>
#include <cstdio>
#include <system_error>
#include <thread>

#include "base/error.h"
#include "base/http_client.h"
#include "base/text.h"

namespace reprise::bench {
namespace {

int free_port() {
  sockaddr_in address{};
  address.sin_family = AF_INET;
  address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
  socklen_t size = sizeof address;
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  const int probe = socket(AF_INET, SOCK_STREAM, 0);
  const bool found = bind(probe, generic, size) == 0 && getsockname(probe, generic, &size) == 0;
  close(probe);
  if (!found) throw Error("cannot find a free port");
  return ntohs(address.sin_port);
}

bool is_healthy(const std::string& url) {
  try {
    return http_call({.url = url + "/health"}).ok();
  } catch (const NetworkError&) {
    return false;
  }
}

// Not posix_spawn, which cannot make the child end with a parent that is killed.
pid_t start_child(char* const* arguments, int output) {
  const pid_t child = fork();
  if (child < 0)
    throw Error("cannot start {}: {}", arguments[0], std::generic_category().message(errno));
  if (child > 0) return child;
#ifdef __linux__
  prctl(PR_SET_PDEATHSIG, SIGKILL);
#endif
  dup2(output, STDOUT_FILENO);
  dup2(output, STDERR_FILENO);
  execvp(arguments[0], arguments);
  std::perror("cannot start it");
  _exit(1);
}

}  // namespace

ServerProcess::ServerProcess(std::vector<std::string> command) : log_(std::tmpfile()) {
  if (!log_) throw Error("cannot create a temporary file");
  const std::string port = std::to_string(free_port());
  url_ = "http://127.0.0.1:" + port;
  command.insert(command.end(), {"--host", "127.0.0.1", "--port", port});
  std::vector<char*> arguments(command.size() + 1);
  for (size_t i = 0; i < command.size(); ++i) arguments[i] = command[i].data();
  process_ = start_child(arguments.data(), fileno(log_.get()));

  while (!is_healthy(url_)) {
    if (waitpid(process_, nullptr, WNOHANG) != 0) {
      const std::string text(trim(log()));
      throw Error("{} ended before it was ready: {}", command[0],
                  text.substr(text.rfind('\n') + 1));
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
  }
}

ServerProcess::~ServerProcess() {
  kill(process_, SIGKILL);
  waitpid(process_, nullptr, 0);
}

// The server writes at the same position in the file, so that must not move.
std::string ServerProcess::log() const {
  std::string text;
  std::array<char, 4096> block{};
  for (ssize_t size = 0; (size = pread(fileno(log_.get()), block.data(), block.size(),
                                       static_cast<off_t>(text.size()))) > 0;)
    text.append(block.data(), static_cast<size_t>(size));
  return text;
}

}  // namespace reprise::bench
