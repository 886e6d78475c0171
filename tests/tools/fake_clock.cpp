// Preloaded into a program, this puts its calendar clock ahead by the seconds in $FAKE_CLOCK_FILE.
// It allocates nothing, since a sanitizer's allocator reads the clock.
#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <ctime>

#ifdef __linux__
extern "C" int clock_gettime(clockid_t clock, timespec* time) noexcept {
  const long result = syscall(SYS_clock_gettime, clock, time);
  const char* path = clock == CLOCK_REALTIME ? std::getenv("FAKE_CLOCK_FILE") : nullptr;
  if (const int file = path != nullptr ? open(path, O_RDONLY) : -1; file >= 0) {
    std::array<char, 24> text{};
    if (read(file, text.data(), text.size() - 1) > 0)
      time->tv_sec += std::strtol(text.data(), nullptr, 10);
    close(file);
  }
  return static_cast<int>(result);
}
#endif
