#include "engine/build.h"

namespace reprise {

std::string_view vision_build() {
  return REPRISE_VISION_BUILD;
}

std::string_view native::engine_build() {
  return REPRISE_NATIVE_BUILD;
}

std::string_view native::packing_build() {
  return REPRISE_PACKING_BUILD;
}

std::string_view cuda::engine_build() {
  return REPRISE_CUDA_BUILD;
}

std::string_view llama::engine_build() {
  return REPRISE_LLAMA_BUILD;
}

}  // namespace reprise
