// Twin of lerbf/kernels/soft.py. Included once for each instruction set.
#if defined(LERBF_SOFT_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef LERBF_SOFT_INL_H
#undef LERBF_SOFT_INL_H
#else
#define LERBF_SOFT_INL_H
#endif

#include <hwy/highway.h>

#include <hwy/contrib/math/math-inl.h>

#include "lerbf/tuner.h"
#include "planar-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lerbf::HWY_NAMESPACE::soft {

using namespace planar;

constexpr float kImpossible = 1e-30f;

// For a run whose point p has the probabilities from posteriors + p stride on. The bits of each
// symbol are `spacing` floats after those of the last.
HWY_INLINE void write_bit_ratios(const float* posteriors, std::size_t stride, std::size_t order,
                                 std::size_t bits, float* out, std::size_t spacing)
{
    for (std::size_t bit = 0; bit < bits; ++bit) {
        HWY_ALIGN float ratios[kRun];
        for (std::size_t t = 0; t < kRun; t += N) {
            V zero = hn::Set(d, kImpossible), one = zero;
            for (std::size_t p = 0; p < order; ++p) {
                V& sum = p >> (bits - 1 - bit) & 1 ? one : zero;
                sum = hn::Add(sum, hn::LoadU(d, posteriors + p * stride + t));
            }
            hn::Store(hn::Log(d, hn::Div(one, zero)), d, ratios + t);
        }
        for (std::size_t t = 0; t < kRun; ++t) out[t * spacing + bit] = ratios[t];
    }
}

} // namespace lerbf::HWY_NAMESPACE::soft
HWY_AFTER_NAMESPACE();

#endif
