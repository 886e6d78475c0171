#include "compose/text_file.h"

#include <fstream>
#include <iterator>

#include "base/error.h"
#include "base/size.h"
#include "base/text.h"

namespace reprise::compose {

std::string read_text_file(const std::filesystem::path& path) {
  std::error_code unreadable;
  const uintmax_t size = std::filesystem::file_size(path, unreadable);
  if (unreadable) throw Error("is not a file that can be read");
  if (size > kMaxTextFileBytes) throw Error("is larger than {}", format_size(kMaxTextFileBytes));
  // The file is not mapped, since an editor may shorten it meanwhile.
  std::ifstream file(path, std::ios::binary);
  if (!file) throw Error("cannot be read; see its permissions");
  const std::string bytes(std::istreambuf_iterator<char>(file), {});
  if (!is_utf8(bytes) || bytes.find('\0') != std::string::npos)
    throw Error("is not text in UTF-8; save it as that");
  return with_line_feeds(without_byte_order_mark(bytes));
}

}  // namespace reprise::compose
