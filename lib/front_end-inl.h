// Conditioning of samples, for any kernel to inline. Included once for each instruction set.
#if defined(LERBF_FRONT_END_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef LERBF_FRONT_END_INL_H
#undef LERBF_FRONT_END_INL_H
#else
#define LERBF_FRONT_END_INL_H
#endif

#include <hwy/highway.h>

#include <hwy/contrib/math/math-inl.h>

#include "lerbf/front_end.h"

HWY_BEFORE_NAMESPACE();
namespace lerbf::HWY_NAMESPACE::front_end {

namespace hn = hwy::HWY_NAMESPACE;
using D = hn::ScalableTag<float>;
using V = hn::Vec<D>;
constexpr D d;
constexpr std::size_t N = hn::MaxLanes(d);

// Rows of out[part][plane][symbol], `stride` floats apart.
struct Planes {
    float* data;
    std::size_t planes, stride;

    float* row(std::size_t part, std::size_t plane) const
    {
        return data + (part * planes + plane) * stride;
    }
};

// Deal `count` symbols out to one plane a sample, less DC, scaled and clipped.
HWY_INLINE void deal(FrontEnd& front, const float* in, std::size_t parts, std::size_t count,
                     Planes out)
{
    const std::size_t width = parts * out.planes;
    const V gain = hn::Set(d, float(front.gain)), limit = hn::Set(d, kClip);
    const V dc[2] = {hn::Set(d, float(front.dc.real())), hn::Set(d, float(front.dc.imag()))};
    V peak = hn::Zero(d);
    for (std::size_t next = 0; next < count; next += N) {
        // The last vector overlaps the one before, so as to read nothing past the end.
        const std::size_t n = std::min(next, count - N);
        const float* from = in + n * width;
        const auto put = [&](std::size_t column, V raw) HWY_ATTR {
            const std::size_t part = column & (parts - 1);
            const V scaled = hn::Mul(hn::Sub(raw, dc[part]), gain);
            peak = hn::Max(peak, hn::Abs(scaled));
            hn::StoreU(hn::Min(hn::Max(scaled, hn::Neg(limit)), limit), d,
                       out.row(part, column >> (parts - 1)) + n);
        };
        V a, b, c, e;
        if (width == 1) {
            put(0, hn::LoadU(d, from));
        } else if (width == 2) {
            hn::LoadInterleaved2(d, from, a, b);
            put(0, a), put(1, b);
        } else if (width == 4) {
            hn::LoadInterleaved4(d, from, a, b, c, e);
            put(0, a), put(1, b), put(2, c), put(3, e);
        } else {
            // Columns are gathered a batch ahead of their loads, which would stall on fresh stores.
            HWY_ALIGN float columns[16][N];
            for (std::size_t first = 0; first < width; first += 16) {
                const std::size_t batch = std::min<std::size_t>(16, width - first);
                for (std::size_t column = 0; column < batch; ++column)
                    for (std::size_t lane = 0; lane < N; ++lane)
                        columns[column][lane] = from[lane * width + first + column];
                for (std::size_t column = 0; column < batch; ++column)
                    put(first + column, hn::Load(d, columns[column]));
            }
        }
    }
    if (!hn::AllFalse(d, hn::Gt(peak, limit))) front.clipped = 1;
}

HWY_INLINE void resample(FrontEnd& front, const Stream& stream, const float* in, std::size_t count,
                         Planes out)
{
    constexpr std::size_t kTile = 80, kStride = kTile + kMaxLanes, kMaxSps = 8;
    const std::size_t sps = front.sps, parts = stream.parts(), taps = kSpan * sps;
    require(sps <= kMaxSps && stream.bank.shape[1] == taps, "the bank does not match sps");
    require(front.fraction >= 0 && front.fraction <= 1, "the fraction is out of range");
    HWY_ALIGN float dealt[2 * kMaxSps * kStride];
    const Planes raw{dealt, sps, kStride};
    for (std::size_t next = 0; next < count; next += kTile) {
        const std::size_t first = std::min(next, count - kMaxLanes);
        const std::size_t length = std::min(kTile, count - first);
        deal(front, in + first * sps * parts, parts, length + kSpan + 1, raw);
        for (std::size_t plane = 0; plane < out.planes; ++plane) {
            const double position = front.fraction + double(plane * sps) / double(out.planes);
            const auto whole = std::size_t(position);
            const double row = (position - double(whole)) * double(stream.bank.shape[0] - 1);
            const float* filter = stream.bank.row(std::size_t(row + 0.5));
            std::size_t offsets[kSpan * kMaxSps];
            for (std::size_t tap = 0, symbol = 0, phase = whole + 1; tap < taps; ++tap, ++phase) {
                while (phase >= sps) phase -= sps, ++symbol;
                offsets[tap] = phase * kStride + symbol;
            }
            for (std::size_t part = 0; part < parts; ++part) {
                for (std::size_t step = 0; step < length; step += N) {
                    const std::size_t n = std::min(step, length - N);
                    const float* from = raw.row(part, 0) + n;
                    V sums[2] = {hn::Zero(d), hn::Zero(d)};
                    for (std::size_t tap = 0; tap < taps; tap += 2)
                        for (std::size_t k = 0; k < 2; ++k)
                            sums[k] = hn::MulAdd(hn::Set(d, filter[tap + k]),
                                                 hn::LoadU(d, from + offsets[tap + k]), sums[k]);
                    hn::StoreU(hn::Add(sums[0], sums[1]), d, out.row(part, plane) + first + n);
                }
            }
        }
    }
}

HWY_INLINE void derotate(const FrontEnd& front, std::size_t count, Planes out)
{
    const float step = float(front.frequency / double(out.planes));
    const V step_cos = hn::Set(d, out.planes > 1 ? std::cos(step) : 1);
    const V step_sin = hn::Set(d, out.planes > 1 ? std::sin(step) : 0);
    const V ramp = hn::Mul(hn::Iota(d, 0), hn::Set(d, float(front.frequency)));
    for (std::size_t n = 0; n < count; n += N) {
        const V angle = hn::Add(ramp, hn::Set(d, float(front.phase + front.frequency * double(n))));
        V cos = hn::Cos(d, angle), sin = hn::Sin(d, angle);
        for (std::size_t plane = 0; plane < out.planes; ++plane) {
            float *re = out.row(0, plane) + n, *im = out.row(1, plane) + n;
            const V x = hn::LoadU(d, re), y = hn::LoadU(d, im);
            hn::StoreU(hn::MulAdd(x, cos, hn::Mul(y, sin)), d, re);
            hn::StoreU(hn::NegMulAdd(x, sin, hn::Mul(y, cos)), d, im);
            const V turned = hn::NegMulAdd(sin, step_sin, hn::Mul(cos, step_cos));
            sin = hn::MulAdd(cos, step_sin, hn::Mul(sin, step_cos));
            cos = turned;
        }
    }
}

// Condition `count` symbols, 16 at least. Each row needs room for `count` rounded up to 16, and
// what lies in that padding is turned with the rest.
HWY_INLINE void condition(FrontEnd& front, const Stream& stream, std::size_t count, Planes out)
{
    const std::size_t parts = stream.parts();
    require(parts == 1 || parts == 2, "samples must have one or two parts");
    require(front.sps >= 1 && front.sps <= 4096, "sps is out of range");
    require(count >= kMaxLanes && hwy::RoundUpTo(count, kMaxLanes) <= out.stride,
            "rows are too short to condition");
    require(stream.resamples() ? out.planes <= std::size_t(front.sps)
                               : out.planes == std::size_t(front.sps),
            "the planes do not match sps");
    const std::size_t before = stream.resamples() ? kSpan / 2 * front.sps : 0;
    const std::size_t length = (count + (stream.resamples() ? kSpan + 1 : 0)) * front.sps;
    const std::size_t first = std::size_t(front.sample) - std::size_t(stream.origin) - before;
    require(first <= stream.samples.shape[0] && length <= stream.samples.shape[0] - first,
            "the front end is outside the samples");
    if (stream.resamples())
        resample(front, stream, stream.samples.row(first), count, out);
    else
        deal(front, stream.samples.row(first), parts, count, out);
    if (parts == 2) derotate(front, count, out);
}

} // namespace lerbf::HWY_NAMESPACE::front_end
HWY_AFTER_NAMESPACE();

#endif
