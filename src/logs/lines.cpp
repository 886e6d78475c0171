#include "logs/lines.h"

#include "base/error.h"
#include "base/size.h"
#include "base/text.h"
#include "logs/log_file.h"

namespace reprise::logs {

std::string too_long() {
  return "it is longer than " + format_size(kMaxRecordBytes);
}

void read_lines(const std::string& path, const std::function<void(const Line&)>& take) {
  LogFile file(path);
  Line line;
  std::string text;
  const auto end_line = [&] {
    ++line.number;
    line.text = without_byte_order_mark(text);
    if (!line.fault.empty() || !trim(line.text).empty()) take(line);
    text.clear();
    line.fault.clear();
  };
  for (std::string chunk; file.read(chunk); chunk.clear()) {
    for (std::string_view rest = chunk; !rest.empty();) {
      const size_t end = rest.find('\n');
      text += rest.substr(0, end);
      if (text.size() > kMaxRecordBytes) line.fault = too_long();
      if (!line.fault.empty()) text.clear();
      if (end == std::string_view::npos) break;
      end_line();
      rest.remove_prefix(end + 1);
    }
  }
  end_line();
}

Json parse_line(const Line& line) {
  if (!line.fault.empty()) throw Error("{}", line.fault);
  return parse_json(line.text);
}

}  // namespace reprise::logs
