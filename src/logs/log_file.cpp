#include "logs/log_file.h"

#include <zlib.h>
#include <zstd.h>

#include <algorithm>
#include <cerrno>
#include <system_error>
#include <utility>

#include "base/error.h"

namespace reprise::logs {
namespace {

constexpr size_t kChunkBytes = size_t{1} << 17U;

}  // namespace

LogFile::LogFile(std::string path)
    : path_(std::move(path)),
      file_(gzopen(path_.c_str(), "rb"), gzclose),
      zstd_(nullptr, ZSTD_freeDCtx) {
  if (!file_) throw Error("cannot read {}: {}", path_, std::generic_category().message(errno));
  read_chunk();
  if (chunk_.starts_with("\x28\xB5\x2F\xFD")) zstd_.reset(ZSTD_createDCtx());
  if (chunk_.starts_with("\xFF\xFE") || chunk_.starts_with("\xFE\xFF"))
    throw Error("{} is in UTF-16; save it as UTF-8", path_);
}

bool LogFile::read_chunk() {
  chunk_.resize(kChunkBytes);
  chunk_.resize(static_cast<size_t>(std::max(gzread(file_.get(), chunk_.data(), kChunkBytes), 0)));
  used_ = 0;
  int status = Z_OK;
  if (const char* reason = gzerror(file_.get(), &status); status != Z_OK) failure_ = reason;
  if (chunk_.empty() && !failure_.empty()) throw Error("cannot read {}", failure_);
  return !chunk_.empty();
}

bool LogFile::read(std::string& text) {
  const bool has_input = used_ < chunk_.size() || read_chunk();
  if (!zstd_) {
    text += chunk_;
    used_ = chunk_.size();
    return has_input;
  }
  if (!has_input && !is_in_frame_) return false;
  const size_t had = text.size();
  text.resize(had + kChunkBytes);
  ZSTD_inBuffer input{chunk_.data(), chunk_.size(), used_};
  ZSTD_outBuffer output{text.data(), text.size(), had};
  const size_t status = ZSTD_decompressStream(zstd_.get(), &output, &input);
  text.resize(output.pos);
  used_ = input.pos;
  if (ZSTD_isError(status) != 0)
    throw Error("cannot read {}: {}", path_, ZSTD_getErrorName(status));
  if (!has_input && output.pos == had) throw Error("cannot read {}: unexpected end of file", path_);
  is_in_frame_ = status != 0;
  return true;
}

size_t LogFile::position() const {
  return static_cast<size_t>(std::max<z_off_t>(gzoffset(file_.get()), 0));
}

}  // namespace reprise::logs
