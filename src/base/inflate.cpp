#include "base/inflate.h"

#define ZLIB_CONST
#include <zlib.h>

#include <array>

namespace reprise {

std::string inflated(std::string_view data, size_t most) {
  constexpr int kEitherHeader = 32;
  z_stream stream{.next_in = reinterpret_cast<const Bytef*>(data.data()),
                  .avail_in = static_cast<uInt>(data.size())};
  std::string text;
  std::array<char, 1 << 14> buffer{};
  for (int status = inflateInit2(&stream, MAX_WBITS + kEitherHeader);
       status == Z_OK && text.size() < most;) {
    stream.next_out = reinterpret_cast<Bytef*>(buffer.data());
    stream.avail_out = buffer.size();
    status = inflate(&stream, Z_NO_FLUSH);
    text.append(buffer.data(), buffer.size() - stream.avail_out);
  }
  inflateEnd(&stream);
  return text;
}

}  // namespace reprise
