// All kernels, as one module. The host finds each by its name.

// libstdc++'s constexpr functions name its assertion handler, which the device must be allowed to
// see.
#ifdef __CUDA__
#pragma clang force_cuda_host_device begin
#include <version>
#pragma clang force_cuda_host_device end
#endif

#include "engine/cuda/kernels/attention.cuh"
#include "engine/cuda/kernels/multiply.cuh"
#include "engine/cuda/kernels/recurrence.cuh"
#include "engine/cuda/kernels/rows.cuh"
#include "engine/cuda/kernels/sampling.cuh"
