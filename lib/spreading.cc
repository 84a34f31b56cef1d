// Twin of python/lerbf/kernels/spreading.py.
#include <algorithm>
#include <vector>

#include "lerbf/multiuser.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "spreading.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace lerbf::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;
using std::size_t;

void Spread(Span<const float, 2> symbols, Span<const float, 2> codes, Span<float, 2> chips)
{
    const hn::CappedTag<float, 16> floats;
    const auto [users, length] = codes.shape;
    const size_t lanes = hn::Lanes(floats);
    std::vector<float> padded(codes.data, codes.data + codes.size());
    padded.resize(codes.size() + lanes);
    for (size_t row = 0; row < symbols.shape[0]; ++row)
        for (size_t chip = 0; chip < length; chip += lanes) {
            auto sum = hn::Zero(floats);
            for (size_t user = 0; user < users; ++user)
                sum = hn::MulAdd(hn::Set(floats, symbols[row * users + user]),
                                 hn::LoadU(floats, &padded[user * length + chip]), sum);
            // What spills over the end of a row is overwritten by the next.
            const size_t at = row * length + chip;
            if (at + lanes <= chips.size()) {
                hn::StoreU(sum, floats, &chips[at]);
            } else {
                float last[16];
                hn::StoreU(sum, floats, last);
                std::copy_n(last, chips.size() - at, &chips[at]);
            }
        }
}

} // namespace lerbf::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lerbf {

HWY_EXPORT(Spread);

void spread(Span<const float, 2> symbols, Span<const float, 2> codes, Span<float, 2> chips)
{
    require(symbols.shape[1] == codes.shape[0], "one code a column of symbols");
    require(chips.shape[0] == symbols.shape[0] && chips.shape[1] == codes.shape[1],
            "one row of chips a row of symbols, as long as a code");
    HWY_DYNAMIC_DISPATCH(Spread)(symbols, codes, chips);
}

} // namespace lerbf
#endif
