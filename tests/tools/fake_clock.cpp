// Preloaded into a program, this puts its calendar clock ahead by the seconds in $FAKE_CLOCK_FILE.
#include <dlfcn.h>

#include <cstdlib>
#include <ctime>
#include <fstream>

extern "C" int clock_gettime(clockid_t clock, timespec* time) noexcept {
  static const auto real =
      reinterpret_cast<int (*)(clockid_t, timespec*)>(dlsym(RTLD_NEXT, "clock_gettime"));
  const int result = real(clock, time);
  if (time_t ahead = 0;
      clock == CLOCK_REALTIME && std::ifstream(std::getenv("FAKE_CLOCK_FILE")) >> ahead)
    time->tv_sec += ahead;
  return result;
}
