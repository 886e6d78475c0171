// All kernels, as one module for any GPU, and one with Hopper's own. The host finds each by its
// name.

#ifdef __CUDA__
// libstdc++'s constexpr functions name its assertion handler, which the device must be allowed to
// see.
#pragma clang force_cuda_host_device begin
#include <version>
#pragma clang force_cuda_host_device end
// Lambdas too must be inlined, or the arrays that they capture leave their registers.
#pragma clang attribute push(__attribute__((always_inline)), apply_to = function)
#endif

#if defined(REPRISE_HOPPER) || !defined(__CUDA__)
#include "engine/cuda/kernels/hopper/attention.cuh"
#include "engine/cuda/kernels/hopper/multiply.cuh"
#endif
#ifndef REPRISE_HOPPER
#include "engine/cuda/kernels/attention.cuh"
#include "engine/cuda/kernels/multiply.cuh"
#include "engine/cuda/kernels/recurrence.cuh"
#include "engine/cuda/kernels/rows.cuh"
#include "engine/cuda/kernels/sampling.cuh"
#include "engine/cuda/kernels/sparse_attention.cuh"
#endif

#ifdef __CUDA__
#pragma clang attribute pop
#endif
