#include "lerbf/front_end.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "front_end.cc"
#include <hwy/foreach_target.h>

#include "front_end-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lerbf::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

// Compares bit patterns, because the processor has been told to read denormals as zero.
template <class D>
HWY_INLINE bool copy_vectors(D d, const float* in, float* out, std::size_t count)
{
    const hn::RebindToSigned<D> di;
    const auto tiny = hn::BitCast(di, hn::Set(d, std::numeric_limits<float>::min()));
    const auto huge = hn::BitCast(di, hn::Set(d, 1e18f));
    auto dropped = hn::Zero(di);
    for (std::size_t n = 0; n < count; n += hn::Lanes(d)) {
        const auto bits = hn::BitCast(di, hn::LoadU(d, in + n));
        const auto size = hn::And(bits, hn::Set(di, 0x7fffffff));
        const auto unsound = hn::Or(hn::Lt(size, tiny), hn::Gt(size, huge));
        dropped = hn::Or(dropped, hn::IfThenElseZero(unsound, size));
        hn::StoreU(hn::BitCast(d, hn::IfThenZeroElse(unsound, bits)), d, out + n);
    }
    return !hn::AllTrue(di, hn::Eq(dropped, hn::Zero(di)));
}

bool copy_sound(const float* in, float* out, std::size_t count)
{
    const std::size_t whole = count - count % front_end::N;
    return copy_vectors(front_end::d, in, out, whole) |
           copy_vectors(hn::CappedTag<float, 1>(), in + whole, out + whole, count - whole);
}

void condition_rows(FrontEnd& front, const Stream& stream, Span<float, 3> out)
{
    front_end::condition(front, stream, out.shape[2], {out.data, out.shape[1], out.shape[2]});
}

} // namespace lerbf::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lerbf {

HWY_EXPORT(copy_sound);
HWY_EXPORT(condition_rows);

bool copy_undamaged(Span<const float> samples, Span<float> out)
{
    require(samples.size() == out.size(), "samples and out differ in length");
    return HWY_DYNAMIC_DISPATCH(copy_sound)(samples.data, out.data, out.size());
}

void condition(Record<FrontEnd> front, Span<const float, 2> bank, Span<const float, 2> samples,
               std::int64_t origin, Span<float, 3> out)
{
    require(out.shape[0] == samples.shape[1], "samples and out differ in parts");
    HWY_DYNAMIC_DISPATCH(condition_rows)(*front.data, Stream{bank, samples, origin}, out);
}

} // namespace lerbf
#endif
