// How kernels see the arrays that Python owns.
#pragma once

#include <array>
#include <cstddef>
#include <stdexcept>

namespace lerbf {

// A C-contiguous array of exactly this element type and rank. T is a number, or a struct that
// mirrors a NumPy record field for field.
template <class T, std::size_t Rank = 1>
struct Span {
    T* data = nullptr;
    std::array<std::size_t, Rank> shape{};

    std::size_t size() const
    {
        std::size_t count = 1;
        for (std::size_t extent : shape) count *= extent;
        return count;
    }
    bool has_shape(const std::array<std::size_t, Rank>& wanted) const { return shape == wanted; }
    T& operator[](std::size_t index) const { return data[index]; }
    T* row(std::size_t index) const
    {
        std::size_t stride = 1;
        for (std::size_t axis = 1; axis < Rank; ++axis) stride *= shape[axis];
        return data + index * stride;
    }
    T* operator->() const { return data; }
};

// One record: a NumPy array of shape ().
template <class T>
using Record = Span<T, 0>;

// Every kernel checks the sizes and indices that it is given. Python sees a ValueError.
inline void require(bool holds, const char* what)
{
    if (!holds) throw std::invalid_argument(what);
}

} // namespace lerbf
