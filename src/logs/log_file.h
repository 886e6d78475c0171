#pragma once

#include <cstddef>
#include <memory>
#include <string>

struct gzFile_s;  // NOLINT(readability-identifier-naming): zlib's name.
struct ZSTD_DCtx_s;

namespace reprise::logs {

/// The longest line or record of a log.
constexpr size_t kMaxRecordBytes = size_t{128} << 20U;

/// The text of a file that is plain, or compressed by gzip or zstd. Failures throw Error.
class LogFile {
 public:
  explicit LogFile(std::string path);

  /// Appends some more to `text`, or returns false at the end. A file that is damaged or cut off
  /// gives what it has before it throws.
  bool read(std::string& text);
  /// How much has been read of the file as it lies on the disk.
  size_t position() const;

 private:
  bool read_chunk();

  std::string path_;
  std::unique_ptr<gzFile_s, int (*)(gzFile_s*)> file_;
  std::unique_ptr<ZSTD_DCtx_s, size_t (*)(ZSTD_DCtx_s*)> zstd_;
  std::string failure_;  // zlib forgets it at the next read.
  std::string chunk_;
  size_t used_ = 0;  // Of the chunk.
  bool is_in_frame_ = false;
};

}  // namespace reprise::logs
