// Clang's vectors, which have the alignment of their size and arithmetic lane by lane.
#pragma once

#include <array>
#include <cstdint>

namespace reprise::cuda {

template <class Item, int Size>
using Vector = Item __attribute__((ext_vector_type(Size)));

using Float2 = Vector<float, 2>;
using Float4 = Vector<float, 4>;
using Half2 = Vector<_Float16, 2>;
using Word2 = Vector<uint32_t, 2>;
using Word4 = Vector<uint32_t, 4>;

/// A lane's results of an `mma`. As a vector, the compiler would keep them in pairs, and move those
/// between registers around every instruction.
using Sums = std::array<float, 4>;

}  // namespace reprise::cuda
