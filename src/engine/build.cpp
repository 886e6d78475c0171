#include "engine/build.h"

namespace reprise {

std::string_view engine_build() {
  return REPRISE_ENGINE_BUILD;
}

}  // namespace reprise
