// Twin of `screen` in lerbf/kernels/preamble.py. Included once for each instruction set.
#if defined(LERBF_SCREEN_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef LERBF_SCREEN_INL_H
#undef LERBF_SCREEN_INL_H
#else
#define LERBF_SCREEN_INL_H
#endif

#include <hwy/highway.h>

#include <vector>

#include "lerbf/tuner.h"
#include "planar-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lerbf::HWY_NAMESPACE::screening {

using namespace planar;
using Level = std::int16_t;
constexpr hn::ScalableTag<Level> d16;
constexpr hn::Rebind<Level, D> narrow;
constexpr hn::RebindToSigned<D> di;
constexpr std::size_t kWide = hn::MaxLanes(d16), kAbreast = 4, kBlock = kAbreast * kWide;
constexpr std::size_t kTile = 2048; // starts whose products stay in the cache
constexpr float kLevels = 63, kSilent = 1e-37f;

// Add to sums[part][v] the products at `plus`, less those at `minus`, turned back a quarter or not.
template <bool Complex, bool Turns>
HWY_INLINE void add_pairs(const Level* re, const Level* im, const std::int32_t* plus,
                          const std::int32_t* minus, std::size_t count,
                          hn::Vec<decltype(d16)> (&sums)[2][kAbreast])
{
    for (std::size_t k = 0; k < count && plus[k] >= 0 && minus[k] >= 0; ++k)
        for (std::size_t v = 0; v < kAbreast; ++v) {
            const auto gap = [&](const Level* from) HWY_ATTR {
                return hn::Sub(hn::LoadU(d16, from + plus[k] + v * kWide),
                               hn::LoadU(d16, from + minus[k] + v * kWide));
            };
            sums[Turns][v] = Turns ? hn::Sub(sums[1][v], gap(re)) : hn::Add(sums[0][v], gap(re));
            if constexpr (Complex) sums[!Turns][v] = hn::Add(sums[!Turns][v], gap(im));
        }
}

template <bool Complex>
void screen(Span<const float, 3> rows, std::size_t first, Span<const std::int32_t> lags,
            Span<const std::int32_t, 3> places, std::size_t span, Span<float, 2> scores)
{
    using C = Vector<Complex>;
    const std::size_t branches = rows.shape[1], length = rows.shape[2], count = places.shape[2];
    const std::size_t most = std::min(kTile, hwy::RoundUpTo(scores.shape[1], kBlock));
    const std::size_t room = hwy::RoundUpTo(most + 2 * span, N) + N;
    std::vector<float> units(2 * room), totals(most);
    std::vector<Level> products(2 * room);
    const Row<Complex> phases = row<Complex>(units.data(), room);
    Level *re = products.data(), *im = re + room;
    for (std::size_t branch = 0; branch < branches; ++branch)
        for (std::size_t done = 0; done < scores.shape[1]; done += kTile) {
            const std::size_t starts = std::min(kTile, scores.shape[1] - done),
                              used = starts + span - 1;
            const auto from =
                row<Complex>(rows.data + branch * length + first + done, branches * length);
            std::copy_n(from.re, used, phases.re);
            if constexpr (Complex) std::copy_n(from.im, used, phases.im);
            for (std::size_t n = 0; n < used; n += N) {
                const C value = C::load(phases + n);
                (value * hn::Div(hn::Set(d, 1), hn::Sqrt(value.norm_plus(hn::Set(d, kSilent)))))
                    .store(phases + n);
            }
            std::fill(totals.begin(), totals.end(), 0.f);
            for (std::size_t index = 0; index < lags.size(); ++index) {
                const std::size_t lag = std::min<std::size_t>(lags[index], span);
                for (std::size_t n = 0; n < used; n += N) {
                    C product = C::load(phases + (n + lag)) * hn::Set(d, kLevels);
                    if (lag) product = product * C::load(phases + n).conj();
                    hn::StoreU(hn::DemoteTo(narrow, hn::NearestInt(product.re)), narrow, re + n);
                    if constexpr (Complex)
                        hn::StoreU(hn::DemoteTo(narrow, hn::NearestInt(product.im)), narrow,
                                   im + n);
                }
                const std::int32_t* at = places.row(index);
                for (std::size_t n = 0; n < starts; n += kBlock) {
                    hn::Vec<decltype(d16)> sums[2][kAbreast];
                    for (std::size_t v = 0; v < kAbreast; ++v)
                        sums[0][v] = sums[1][v] = hn::Zero(d16);
                    add_pairs<Complex, false>(re + n, im + n, at, at + 2 * count, count, sums);
                    add_pairs<Complex, true>(re + n, im + n, at + count, at + 3 * count, count,
                                             sums);
                    HWY_ALIGN Level parts[2][kBlock];
                    for (std::size_t v = 0; v < 2 * kAbreast; ++v)
                        hn::Store(sums[v % 2][v / 2], d16, parts[v % 2] + v / 2 * kWide);
                    for (std::size_t k = 0; k < kBlock; k += N) {
                        const auto a = hn::PromoteTo(di, hn::Load(narrow, parts[0] + k));
                        const auto b = hn::PromoteTo(di, hn::Load(narrow, parts[1] + k));
                        const V square = hn::ConvertTo(d, hn::Add(hn::Mul(a, a), hn::Mul(b, b)));
                        hn::StoreU(hn::Add(hn::LoadU(d, &totals[n + k]), square), d,
                                   &totals[n + k]);
                    }
                }
            }
            std::copy_n(totals.data(), starts, scores.row(branch) + done);
        }
}

} // namespace lerbf::HWY_NAMESPACE::screening
HWY_AFTER_NAMESPACE();

#endif
