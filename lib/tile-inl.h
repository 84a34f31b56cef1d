// Vectors across time, over a tile of 32 windows. Included once an instruction set.
#if defined(LERBF_TILE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef LERBF_TILE_INL_H
#undef LERBF_TILE_INL_H
#else
#define LERBF_TILE_INL_H
#endif

#include <hwy/highway.h>

#include <cstddef>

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
HWY_INLINE float total(Vec value) { return hn::GetLane(hn::SumOfLanes(tag, value)); }

// exp(x) for x <= 0, to four parts in a million, and never below exp(least_exponent).
HWY_INLINE Vec decayed(Vec x)
{
    const hn::RebindToSigned<Tag> integers;
    const Vec log2e = all(1.44269504f), rounder = all(12582912.f);
    x = hn::Max(x, all(least_exponent));
    const Vec whole = hn::MulAdd(x, log2e, rounder);
    const Vec rest = hn::MulAdd(x, log2e, rounder - whole);
    Vec power = hn::MulAdd(rest, all(9.5828e-3f), all(5.59065e-2f));
    for (float term : {0.24024099f, 0.69312419f, 1.f}) power = hn::MulAdd(power, rest, all(term));
    return hn::BitCast(tag, hn::BitCast(integers, power) +
                                hn::ShiftLeft<23>(hn::BitCast(integers, whole)));
}

} // namespace lerbf::HWY_NAMESPACE::rbf
HWY_AFTER_NAMESPACE();

#endif
