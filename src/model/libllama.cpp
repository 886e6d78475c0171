#include "model/libllama.h"

#include <dlfcn.h>
#include <spdlog/spdlog.h>

#include <mutex>
#include <optional>
#include <utility>

#include "base/text.h"

namespace reprise {
namespace {

thread_local std::string first_error;
thread_local std::optional<std::string> recording;

void on_log(ggml_log_level level, const char* text, void* /*user*/) {
  if (recording) *recording += text;
  std::string_view line = trim(text);
  spdlog::debug("{}", line);
  if (level != GGML_LOG_LEVEL_ERROR || !first_error.empty()) return;
  // A line opens with the name of the function that wrote it.
  if (const size_t colon = line.find(": "); colon != std::string_view::npos) {
    line.remove_prefix(colon + 2);
  }
  first_error = excerpt(line.substr(0, line.find('\n')));
}

// ggml looks for its plug-ins in the folder that it was configured with, which it tells no one, but
// also in the working folder, where it runs any file with a fitting name. So that is made its own.
void load_plug_ins() {
  namespace fs = std::filesystem;
  const fs::path working = fs::current_path();
  fs::current_path(library_of(reinterpret_cast<void*>(&ggml_backend_load_all)).parent_path());
  ggml_backend_load_all();
  fs::current_path(working);
}

}  // namespace

void capture_ggml_log() {
  static std::once_flag once;
  std::call_once(once, [] { llama_log_set(on_log, nullptr); });
  first_error.clear();
}

void start_libllama() {
  capture_ggml_log();
  static std::once_flag once;
  std::call_once(once, [] {
    if (ggml_backend_reg_count() == 0) load_plug_ins();
    // With no back end, this would search again.
    if (ggml_backend_reg_count() > 0) llama_backend_init();
  });
}

std::filesystem::path library_of(const void* address) {
  Dl_info found{};
  return dladdr(address, &found) == 0 ? "" : found.dli_fname;
}

llama_model_params params_without_mapping() {
  llama_model_params params = llama_model_default_params();
  params.load_mode = LLAMA_LOAD_MODE_NONE;
  params.lazy_mode = LLAMA_LAZY_MODE_OFF;
  return params;
}

llama_model_params params_without_weights() {
  static ggml_backend_dev_t no_devices = nullptr;
  llama_model_params params = params_without_mapping();
  params.devices = &no_devices;
  return params;
}

std::string record_ggml_log(const std::function<void()>& call) {
  capture_ggml_log();
  recording.emplace();
  call();
  return *std::exchange(recording, std::nullopt);
}

std::string first_ggml_error() {
  return first_error.empty() ? "no reason given" : first_error;
}

}  // namespace reprise
