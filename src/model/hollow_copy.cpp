#include "model/hollow_copy.h"

#include "base/error.h"
#include "base/files.h"
#include "model/gguf_file.h"
#include "model/libllama.h"

namespace reprise {

void write_hollow_copy(const std::string& name, const std::filesystem::path& target,
                       const std::function<std::string(size_t size)>& read_start) {
  // A header does not say how long it is. Most of it is the vocabulary, of a few megabytes.
  constexpr size_t kFirstTry = size_t{1} << 20U;
  constexpr size_t kLongestHeader = size_t{256} << 20U;
  for (size_t size = kFirstTry;; size *= 4) {
    const std::string start = read_start(size);
    if (!start.starts_with(GGUF_MAGIC)) throw Error("{} is not a GGUF file", name);
    PendingFile file(target.string() + ".incomplete");
    file.append(start);
    file.commit(target);
    capture_ggml_log();
    if (const gguf_context_ptr header(gguf_init_from_file(target.c_str(), {.no_alloc = true}));
        header) {
      std::filesystem::resize_file(target, std::max(gguf_file_size(header.get()), start.size()));
      return;
    }
    if (start.size() < size || size == kLongestHeader) {
      throw Error("the header of {} is truncated or damaged ({})", name, first_ggml_error());
    }
  }
}

}  // namespace reprise
