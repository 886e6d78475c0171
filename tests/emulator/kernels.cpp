// The product's kernels, with this folder's instructions.
#include "engine/cuda/kernels/kernels.cu"
