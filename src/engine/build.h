// Digests of source code and its compiler, which name what that code stores. src/CMakeLists.txt
// lists the files of each, so an edit to one back end keeps what the others have stored.
#pragma once

#include <string_view>

namespace reprise {

/// Covers the code that decodes images and calls libmtmd.
std::string_view vision_build();

}  // namespace reprise

namespace reprise::native {

/// Covers the code that computes the native engine's pages.
std::string_view engine_build();
/// Covers the code that repacks its weights.
std::string_view packing_build();

}  // namespace reprise::native

namespace reprise::cuda {

/// Covers the code that computes the cuda engine's pages, and its assembler.
std::string_view engine_build();

}  // namespace reprise::cuda

namespace reprise::llama {

/// Covers our code around libllama.
std::string_view engine_build();

}  // namespace reprise::llama
