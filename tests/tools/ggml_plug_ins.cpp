// Preloaded into a program, this makes the packaged ggml act like a build whose back ends are
// plug-ins: it has none until they are searched for.
#include <dlfcn.h>

#include <cstddef>

namespace {
bool searched = false;
}  // namespace

extern "C" void ggml_backend_load_all_from_path(const char* folder) {
  searched = true;
  reinterpret_cast<void (*)(const char*)>(dlsym(RTLD_NEXT, __func__))(folder);
}

extern "C" size_t ggml_backend_reg_count() {
  return searched ? reinterpret_cast<size_t (*)()>(dlsym(RTLD_NEXT, __func__))() : 0;
}
