// What libllama's results depend on, beside the model, the batch and the settings that we pass.
#pragma once

#include <cstddef>
#include <string>

namespace reprise::llama {

/// Differs between builds of libllama, ggml and their BLAS, between GPUs, and between values of the
/// environment variables that these read.
const std::string& library_fingerprint();

/// What else matters for layers that run on the CPU. A BLAS picks its kernels by the CPU's model,
/// and ggml splits a long attention sum by the number of threads.
std::string cpu_fingerprint(size_t threads);

}  // namespace reprise::llama
