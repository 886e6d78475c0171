#include "bench/lines.h"

#include <zlib.h>

#include <cerrno>
#include <memory>
#include <system_error>

#include "base/error.h"
#include "base/size.h"
#include "base/text.h"

namespace reprise::bench {

void read_lines(const std::string& file, const std::function<void(const Line&)>& take) {
  const std::unique_ptr<gzFile_s, int (*)(gzFile)> input(gzopen(file.c_str(), "rb"), gzclose);
  if (!input) throw Error("cannot read {}: {}", file, std::generic_category().message(errno));
  Line line;
  std::string text;
  const auto end_line = [&] {
    ++line.number;
    line.text = without_byte_order_mark(text);
    if (line.too_long || !trim(line.text).empty()) take(line);
    text.clear();
    line.too_long = false;
  };

  std::string chunk(size_t{1} << 16U, '\0');
  for (int size = 1; size > 0;) {
    size = gzread(input.get(), chunk.data(), static_cast<unsigned>(chunk.size()));
    line.file_bytes = static_cast<size_t>(std::max<z_off_t>(gzoffset(input.get()), 0));
    for (std::string_view rest(chunk.data(), static_cast<size_t>(std::max(size, 0)));
         !rest.empty();) {
      const size_t end = rest.find('\n');
      text += rest.substr(0, end);
      line.too_long |= text.size() > kMaxLineBytes;
      if (line.too_long) text.clear();
      if (end == std::string_view::npos) break;
      end_line();
      rest.remove_prefix(end + 1);
    }
    // What a cut-off file still gives has been read first.
    int status = Z_OK;
    if (const char* reason = gzerror(input.get(), &status); status != Z_OK)
      throw Error("cannot read {}", reason);
  }
  end_line();
}

Json parse_line(const Line& line) {
  if (line.too_long) throw Error("it is longer than {}", format_size(kMaxLineBytes));
  return parse_json(line.text);
}

}  // namespace reprise::bench
