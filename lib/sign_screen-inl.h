// The correlation of signs, by table look-ups of four at a time. Included once an instruction set.
#if defined(LERBF_SIGN_SCREEN_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef LERBF_SIGN_SCREEN_INL_H
#undef LERBF_SIGN_SCREEN_INL_H
#else
#define LERBF_SIGN_SCREEN_INL_H
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <vector>

#include "lerbf/span.h"

HWY_BEFORE_NAMESPACE();
namespace lerbf::HWY_NAMESPACE::sign_screen {

namespace hn = hwy::HWY_NAMESPACE;
using std::size_t;
using std::uint8_t;

constexpr size_t kMeanSymbols = 32, kTileSymbols = 128 * kMeanSymbols;
constexpr size_t kMostBytes = 64, kUnroll = 4;

// Bit `part` of bits[n] says whether that part of sample n is above the mean of its run.
template <size_t Parts>
void take_signs(const float* samples, size_t runs, size_t run, uint8_t* bits)
{
    const hn::CappedTag<float, 16> floats;
    const hn::RebindToSigned<decltype(floats)> words;
    const hn::Rebind<uint8_t, decltype(floats)> narrow;
    using V = hn::Vec<decltype(floats)>;
    const auto load = [&](size_t n, V(&parts)[2]) HWY_ATTR {
        if constexpr (Parts == 2)
            hn::LoadInterleaved2(floats, samples + 2 * n, parts[0], parts[1]);
        else
            parts[0] = hn::LoadU(floats, samples + n);
    };
    for (size_t first = 0; first < runs * run; first += run) {
        V parts[2], means[2] = {hn::Zero(floats), hn::Zero(floats)};
        for (size_t n = first; n < first + run; n += hn::Lanes(floats)) {
            load(n, parts);
            for (size_t part = 0; part < Parts; ++part) means[part] += parts[part];
        }
        for (size_t part = 0; part < Parts; ++part)
            means[part] = hn::SumOfLanes(floats, means[part]) * hn::Set(floats, 1.0f / run);
        for (size_t n = first; n < first + run; n += hn::Lanes(floats)) {
            load(n, parts);
            auto both = hn::Zero(words);
            for (size_t part = 0; part < Parts; ++part)
                both += hn::IfThenElseZero(hn::RebindMask(words, parts[part] > means[part]),
                                           hn::Set(words, 1 << part));
            hn::StoreU(hn::DemoteTo(narrow, both), narrow, bits + n);
        }
    }
}

// For each four bits of the stream, how many agree with the preamble in each part of the product.
struct alignas(16) Agreements {
    uint8_t counts[2][16];
};

// A complex preamble is turned by 45 degrees onto the axes, so that each product has parts of 1 or
// -1. That halves the squared magnitude.
inline std::vector<Agreements> tabulate(Span<const std::int8_t, 2> signs, size_t parts)
{
    const size_t length = signs.shape[1], packed = 4 / parts;
    std::vector<Agreements> tables(hwy::DivCeil(length, packed));
    for (size_t k = 0; k < length; ++k) {
        const int a = signs[k], b = signs.shape[0] == 2 ? signs[length + k] : a;
        for (size_t nibble = 0; nibble < 16; ++nibble) {
            const size_t bits = nibble >> k % packed * parts;
            const int re = bits & 1 ? 1 : -1, im = bits & 2 ? 1 : -1;
            tables[k / packed].counts[0][nibble] += (a == b ? a * re : b * im) > 0;
            tables[k / packed].counts[1][nibble] += (a == b ? a * im : a * re) > 0;
        }
    }
    return tables;
}

constexpr hn::CappedTag<uint8_t, kMostBytes> bytes;
using Bytes = hn::Vec<decltype(bytes)>;

HWY_INLINE Bytes look_up(const uint8_t* table, Bytes nibbles)
{
#if HWY_TARGET == HWY_SCALAR
    return hn::Set(bytes, table[hn::GetLane(nibbles)]);
#else
    return hn::TableLookupBytes(hn::LoadDup128(bytes, table), nibbles);
#endif
}

// The counts are bytes. All of 256 wrap to none, whose correlation has the same magnitude.
template <size_t Parts>
size_t screen(Span<const float, 2> samples, size_t sps, size_t first,
              Span<const std::int8_t, 2> signs, std::int64_t level, Span<std::int64_t> passed)
{
    constexpr size_t kPacked = 4 / Parts, kLanes = hn::MaxLanes(bytes);
    const size_t length = signs.shape[1], run = kMeanSymbols * sps, targets = signs.shape[0];
    const std::vector<Agreements> tables = tabulate(signs, Parts);
    const size_t tile = std::min(kTileSymbols * sps, passed.size());
    const size_t room = tile + length * sps + 3 * run + (kUnroll + 1) * kMostBytes;
    std::vector<uint8_t> nibbles(room);
    const auto middle = hn::Set(bytes, length / 2);
    const double radius = std::sqrt(std::max<double>(level, 0) / targets) / 2 - 1;
    const auto near = hn::Set(bytes, uint8_t(std::clamp(radius, 0.0, 127.0)));
    size_t found = 0;
    for (size_t begin = first, end = first + passed.size(); begin < end; begin += tile) {
        const size_t stop = std::min(begin + tile, end), origin = begin / run * run;
        const size_t runs = hwy::DivCeil(stop + (length - 1) * sps - origin, run);
        uint8_t* const bits = nibbles.data();
        take_signs<Parts>(samples.row(origin), runs, run, bits);
        for (size_t n = 0; n < runs * run; n += kLanes) {
            auto nibble = hn::Zero(bytes);
            for (size_t k = kPacked; k-- > 0;)
                nibble = hn::ShiftLeft<Parts>(nibble) + hn::LoadU(bytes, bits + n + k * sps);
            hn::StoreU(hn::And(nibble, hn::Set(bytes, 15)), bytes, bits + n);
        }
        for (size_t start = begin; start < stop; start += kUnroll * kLanes) {
            Bytes counts[kUnroll][2];
            for (auto& pair : counts) pair[0] = pair[1] = hn::Zero(bytes);
            const uint8_t* from = bits + (start - origin);
            for (const Agreements& table : tables) {
                for (size_t k = 0; k < kUnroll; ++k)
                    for (size_t part = 0; part < Parts; ++part)
                        counts[k][part] +=
                            look_up(table.counts[part], hn::LoadU(bytes, from + k * kLanes));
                from += kPacked * sps;
            }
            for (size_t k = 0; k < kUnroll; ++k) {
                Bytes sizes[2] = {hn::Zero(bytes), hn::Zero(bytes)};
                uint8_t each[2][kLanes];
                for (size_t part = 0; part < Parts; ++part) {
                    sizes[part] =
                        hn::Max(counts[k][part], middle) - hn::Min(counts[k][part], middle);
                    hn::StoreU(counts[k][part], bytes, each[part]);
                }
                // The larger part and half the smaller are no less than the magnitude.
                const auto bound = hn::Max(sizes[0], sizes[1]) +
                                   hn::AverageRound(hn::Min(sizes[0], sizes[1]), hn::Zero(bytes));
                std::uint64_t likely = 0;
                hn::StoreMaskBits(bytes, hn::Max(bound, near) == bound,
                                  reinterpret_cast<uint8_t*>(&likely));
                for (; likely; likely &= likely - 1) {
                    const size_t lane = hwy::Num0BitsBelowLS1Bit_Nonzero64(likely);
                    std::int64_t power = 0;
                    for (size_t part = 0; part < Parts; ++part) {
                        const int sum = 2 * each[part][lane] - int(length);
                        power += targets * sum * sum;
                    }
                    const size_t at = start + k * kLanes + lane;
                    if (power >= level && at < stop) passed[found++] = at;
                }
            }
        }
    }
    return found;
}

} // namespace lerbf::HWY_NAMESPACE::sign_screen
HWY_AFTER_NAMESPACE();

#endif
