// Real or complex vectors whose parts lie in separate rows. Included once an instruction set.
#if defined(LERBF_PLANAR_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef LERBF_PLANAR_INL_H
#undef LERBF_PLANAR_INL_H
#else
#define LERBF_PLANAR_INL_H
#endif

#include <hwy/highway.h>

#include <complex>

HWY_BEFORE_NAMESPACE();
namespace lerbf::HWY_NAMESPACE::planar {

namespace hn = hwy::HWY_NAMESPACE;
using D = hn::ScalableTag<float>;
using V = hn::Vec<D>;
constexpr D d;
constexpr std::size_t N = hn::MaxLanes(d);
using Value = std::complex<float>;

HWY_INLINE float total(V v) { return hn::GetLane(hn::SumOfLanes(d, v)); }

// A real row is one whose imaginary part is never touched, which the compiler then drops.
template <bool Complex, class T = float>
struct Row {
    T *re, *im;

    Row operator+(std::ptrdiff_t offset) const { return {re + offset, im + offset}; }
    Value operator[](std::ptrdiff_t at) const { return {re[at], Complex ? im[at] : 0}; }
    void set(std::size_t at, Value value) const
    {
        re[at] = value.real();
        if constexpr (Complex) im[at] = value.imag();
    }
};

// The parts of `data`, `stride` apart.
template <bool Complex, class T>
HWY_INLINE Row<Complex, T> row(T* data, std::size_t stride)
{
    return {data, Complex ? data + stride : data};
}

template <bool Complex, std::size_t Size>
struct Buffer {
    alignas(64) float data[(1 + Complex) * Size];

    Row<Complex> operator+(std::size_t offset) { return row<Complex>(data + offset, Size); }
};

template <bool Complex>
struct Vector {
    V re, im;

    static HWY_INLINE Vector zero() { return {hn::Zero(d), hn::Zero(d)}; }
    static HWY_INLINE Vector all(Value value)
    {
        return {hn::Set(d, value.real()), hn::Set(d, value.imag())};
    }
    template <class T>
    static HWY_INLINE Vector load(Row<Complex, T> from)
    {
        return {hn::LoadU(d, from.re), Complex ? hn::LoadU(d, from.im) : hn::Zero(d)};
    }
    HWY_INLINE void store(Row<Complex> to) const
    {
        hn::StoreU(re, d, to.re);
        if constexpr (Complex) hn::StoreU(im, d, to.im);
    }
    HWY_INLINE Vector operator+(Vector o) const { return {hn::Add(re, o.re), hn::Add(im, o.im)}; }
    HWY_INLINE Vector operator-(Vector o) const { return {hn::Sub(re, o.re), hn::Sub(im, o.im)}; }
    HWY_INLINE Vector operator*(V factor) const
    {
        return {hn::Mul(re, factor), hn::Mul(im, factor)};
    }
    template <class Indices>
    HWY_INLINE Vector pick(Indices indices) const
    {
        return {hn::TableLookupLanes(re, indices), hn::TableLookupLanes(im, indices)};
    }
    // |this|^2 + addend
    HWY_INLINE V norm_plus(V addend) const
    {
        return hn::MulAdd(re, re, Complex ? hn::MulAdd(im, im, addend) : addend);
    }
    // this += a b
    HWY_INLINE void add_product(Vector a, Vector b)
    {
        re = hn::MulAdd(a.re, b.re, Complex ? hn::NegMulAdd(a.im, b.im, re) : re);
        if constexpr (Complex) im = hn::MulAdd(a.re, b.im, hn::MulAdd(a.im, b.re, im));
    }
    // this += a conj(b)
    HWY_INLINE void add_correlation(Vector a, Vector b)
    {
        re = hn::MulAdd(a.re, b.re, Complex ? hn::MulAdd(a.im, b.im, re) : re);
        if constexpr (Complex) im = hn::MulAdd(a.im, b.re, hn::NegMulAdd(a.re, b.im, im));
    }
    HWY_INLINE Value sum() const { return {total(re), Complex ? total(im) : 0}; }
};

} // namespace lerbf::HWY_NAMESPACE::planar
HWY_AFTER_NAMESPACE();

#endif
