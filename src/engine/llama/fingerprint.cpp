#include "engine/llama/fingerprint.h"

#include <dlfcn.h>
#include <fmt/ranges.h>
#include <llama.h>

#include <algorithm>
#include <array>
#include <set>
#include <string_view>

#include "base/digest.h"
#include "base/files.h"
#include "engine/llama/library.h"
#include "model/libllama.h"

// macOS has no header for it.
extern "C" char** environ;  // NOLINT(readability-redundant-declaration)

namespace reprise::llama {
namespace {

// ggml's back ends have hundreds of switches, and each release adds some. So whole families count,
// and an unknown variable costs a miss rather than a wrong answer.
constexpr std::array kArithmeticPrefixes = {
    "LLAMA_", "GGML_",    "OMP_",       "MKL_",         "OPENBLAS_", "BLIS_", "VECLIB_",
    "CUBLAS", "ROCBLAS_", "HIPBLASLT_", "NVIDIA_TF32_", "ONEDNN_",   "DNNL_", "ZENDNN"};
// Only llama.cpp's own programs read the first four. The last picks GPUs, which count by name.
constexpr std::array kHarmlessPrefixes = {
    "LLAMA_ARG_", "LLAMA_API_KEY=", "LLAMA_CACHE=", "LLAMA_LOG_", "GGML_VK_VISIBLE_DEVICES="};

std::set<std::string> arithmetic_variables() {
  std::set<std::string> found;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view variable = *entry;
    const auto has_prefix = [&](const char* prefix) { return variable.starts_with(prefix); };
    if (std::ranges::any_of(kArithmeticPrefixes, has_prefix) &&
        std::ranges::none_of(kHarmlessPrefixes, has_prefix)) {
      found.emplace(variable);
    }
  }
  return found;
}

// A build records neither its compiler's flags nor always its commit.
std::set<std::string> library_digests() {
  std::set<std::filesystem::path> files;
  for (const char* name : {"llama_process", "ggml_init"})
    files.insert(library_of(dlsym(RTLD_DEFAULT, name)));
  for (size_t index = 0; index < ggml_backend_dev_count(); ++index) {
    const std::filesystem::path backend =
        library_of(ggml_backend_dev_backend_reg(ggml_backend_dev_get(index)));
    files.insert(backend);
    // The libraries that a plug-in multiplies with are visible only through its own handle.
    if (void* handle = dlopen(backend.c_str(), RTLD_LAZY | RTLD_NOLOAD)) {
      for (const char* name : {"cblas_sgemm", "cublasGemmEx"})
        files.insert(library_of(dlsym(handle, name)));
      dlclose(handle);
    }
  }
  files.erase("");
  std::set<std::string> digests;
  for (const std::filesystem::path& file : files)
    digests.insert(quick_hash_128_hex(MappedFile(file).bytes()));
  return digests;
}

}  // namespace

const std::string& library_fingerprint() {
  static const std::string fingerprint = [] {
    const std::string& gpus = Library::get().gpus;
    // Hashed, since a variable may hold a secret.
    return sha256_hex(fmt::format("{} {} {} {}", library_digests(), llama_print_system_info(), gpus,
                                  arithmetic_variables()));
  }();
  return fingerprint;
}

std::string cpu_fingerprint(size_t threads) {
  ggml_backend_dev_t cpu = ggml_backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_CPU);
  return fmt::format("{} {}", ggml_backend_dev_description(cpu), threads);
}

}  // namespace reprise::llama
