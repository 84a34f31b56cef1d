// Vectors across time, over a tile of 32 windows. Included once an instruction set.
#if defined(LERBF_TILE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef LERBF_TILE_INL_H
#undef LERBF_TILE_INL_H
#else
#define LERBF_TILE_INL_H
#endif

#include <hwy/highway.h>

#include <cstddef>

#include "planar-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lerbf::HWY_NAMESPACE::rbf {

namespace hn = hwy::HWY_NAMESPACE;
using Tag = hn::CappedTag<float, 16>;
using Vec = hn::Vec<Tag>;
constexpr Tag tag;
constexpr std::size_t lanes = hn::MaxLanes(tag);
constexpr std::size_t tile = 32, vectors = tile / lanes;

constexpr float least_exponent = -60;

// One number for each window of a tile.
struct alignas(64) Row {
    float at[tile];
    Vec operator[](std::size_t v) const { return hn::Load(tag, at + v * lanes); }
    void set(std::size_t v, Vec value) { hn::Store(value, tag, at + v * lanes); }
};

HWY_INLINE Vec all(float value) { return hn::Set(tag, value); }
using planar::total;

// exp(x) for x <= 0, but never below exp(least_exponent).
HWY_INLINE Vec decayed(Vec x) { return planar::exponential(hn::Max(x, all(least_exponent))); }

} // namespace lerbf::HWY_NAMESPACE::rbf
HWY_AFTER_NAMESPACE();

#endif
