#include "bench/lines.h"

#include <zlib.h>

#include <cerrno>
#include <memory>
#include <system_error>

#include "base/error.h"
#include "base/size.h"
#include "base/text.h"

namespace reprise::bench {

void read_lines(const std::string& file,
                const std::function<void(size_t number, std::string_view line)>& take) {
  constexpr size_t kMaxLineBytes = size_t{128} << 20U;
  const std::unique_ptr<gzFile_s, int (*)(gzFile)> input(gzopen(file.c_str(), "rb"), gzclose);
  if (!input) throw Error("cannot read {}: {}", file, std::generic_category().message(errno));
  size_t number = 0;
  std::string line;
  const auto end_line = [&] {
    ++number;
    if (!trim(line).empty()) take(number, line);
    line.clear();
  };

  std::string chunk(size_t{1} << 16U, '\0');
  for (int size = 1; size > 0;) {
    size = gzread(input.get(), chunk.data(), static_cast<unsigned>(chunk.size()));
    int status = Z_OK;
    if (const char* reason = gzerror(input.get(), &status); status != Z_OK)
      throw Error("cannot read {}", reason);
    for (const char byte : std::string_view(chunk.data(), static_cast<size_t>(size))) {
      byte == '\n' ? end_line() : line.push_back(byte);
    }
    if (line.size() > kMaxLineBytes)
      throw Error("{} line {} is longer than {}", file, number + 1, format_size(kMaxLineBytes));
  }
  end_line();
}

}  // namespace reprise::bench
