// Twins of python/lerbf/kernels/preamble.py.
#include <algorithm>
#include <cmath>
#include <cstdint>
#include <vector>

#include "lerbf/multiuser.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "preamble.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace lerbf::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using std::size_t;
using std::uint64_t;

constexpr size_t mean_symbols = 32;
constexpr size_t tile_symbols = 64 * mean_symbols;
constexpr size_t most_lanes = 8;

// Bit k of words[part][n] says whether sample n + k * sps is above the mean of its run.
template <size_t Parts>
void pack_signs(const float* samples, size_t runs, size_t sps, uint64_t* const (&words)[2])
{
    const size_t run = mean_symbols * sps;
    std::vector<uint64_t> recent(Parts * sps);
    for (size_t first = runs * run; first > 0;) {
        first -= run;
        const float* values = samples + first * Parts;
        double sums[8] = {};
        for (size_t n = 0; n < run * Parts; n += 8)
            for (size_t lane = 0; lane < 8; ++lane) sums[lane] += values[n + lane];
        for (size_t lane = Parts; lane < 8; ++lane) sums[lane % Parts] += sums[lane];
        float mean[Parts];
        for (size_t part = 0; part < Parts; ++part) mean[part] = sums[part] / run;
        for (size_t phase = 0; phase < sps; ++phase) {
            uint64_t word[Parts];
            std::copy_n(&recent[phase * Parts], Parts, word);
            for (size_t symbol = mean_symbols; symbol-- > 0;) {
                const size_t n = symbol * sps + phase;
                for (size_t part = 0; part < Parts; ++part) {
                    word[part] = 2 * word[part] + (values[n * Parts + part] > mean[part]);
                    words[part][first + n] = word[part];
                }
            }
            std::copy_n(word, Parts, &recent[phase * Parts]);
        }
    }
}

// Signs that agree, less those that differ, squared.
template <class Counts>
HWY_INLINE Counts squared_agreement(Counts differing, size_t compared)
{
    const hn::DFromV<Counts> counts;
#if HWY_TARGET == HWY_SCALAR
    const auto sum = compared - 2 * hn::GetLane(differing);
    return hn::Set(counts, sum * sum);
#else
    const auto sum = hn::BitCast(hn::Repartition<std::int32_t, decltype(counts)>(),
                                 hn::Set(counts, compared) - differing - differing);
    return hn::BitCast(counts, hn::MulEven(sum, sum));
#endif
}

template <size_t Parts, size_t Targets>
size_t screen(Span<const float, 2> samples, size_t sps, size_t first,
              Span<const std::int8_t, 2> signs, std::int64_t level, Span<std::int64_t> passed)
{
    const size_t length = signs.shape[1], pieces = (length + 63) / 64, run = mean_symbols * sps;
    std::vector<uint64_t> wanted(2 * pieces), used(pieces);
    for (size_t k = 0; k < length; ++k) {
        used[k / 64] |= uint64_t{1} << k % 64;
        for (size_t part = 0; part < Targets; ++part)
            wanted[k / 64 * 2 + part] |= uint64_t{signs.row(part)[k] > 0} << k % 64;
    }
    const size_t tile = std::min(tile_symbols * sps, passed.size());
    const size_t room = tile + length * sps + 2 * run + most_lanes;
    std::vector<uint64_t> storage(Parts * room);
    uint64_t* const words[2] = {storage.data(), storage.data() + (Parts - 1) * room};

    const hn::CappedTag<uint64_t, most_lanes> counts;
    const hn::RebindToSigned<decltype(counts)> powers;
    size_t found = 0;
    for (size_t begin = first, end = first + passed.size(); begin < end; begin += tile) {
        const size_t stop = std::min(begin + tile, end), origin = begin / run * run;
        const size_t runs = (stop + (length - 1) * sps - origin + run - 1) / run;
        pack_signs<Parts>(samples.row(origin), runs, sps, words);
        for (size_t start = begin; start < stop; start += hn::Lanes(counts)) {
            auto real = hn::Zero(counts), imaginary = real;
            for (size_t piece = 0; piece < pieces; ++piece) {
                const size_t at = start - origin + piece * 64 * sps;
                const auto mask = hn::Set(counts, used[piece]);
                const auto differing = [&](size_t part, uint64_t bits) HWY_ATTR {
                    const auto seen = hn::LoadU(counts, words[part] + at);
                    return hn::PopulationCount(hn::And(hn::Xor(seen, hn::Set(counts, bits)), mask));
                };
                real += differing(0, wanted[2 * piece]);
                if constexpr (Parts == 2) imaginary += differing(1, wanted[2 * piece]);
                if constexpr (Targets == 2) {
                    real += differing(1, wanted[2 * piece + 1]);
                    imaginary += differing(0, ~wanted[2 * piece + 1]);
                }
            }
            auto power = squared_agreement(real, Targets * length);
            if constexpr (Parts == 2) power += squared_agreement(imaginary, Targets * length);
            const auto signed_power = hn::BitCast(powers, power);
            if (hn::AllTrue(powers, signed_power < hn::Set(powers, level))) continue;
            std::int64_t each[most_lanes];
            hn::StoreU(signed_power, powers, each);
            for (size_t lane = 0; lane < std::min(hn::Lanes(counts), stop - start); ++lane)
                if (each[lane] >= level) passed[found++] = start + lane;
        }
    }
    return found;
}

double dot(const double* left, const double* right, size_t length)
{
    const hn::CappedTag<double, most_lanes> doubles;
    auto sums = hn::Zero(doubles);
    size_t k = 0;
    for (; k + hn::Lanes(doubles) <= length; k += hn::Lanes(doubles))
        sums = hn::MulAdd(hn::LoadU(doubles, left + k), hn::LoadU(doubles, right + k), sums);
    double sum = hn::GetLane(hn::SumOfLanes(doubles, sums));
    for (; k < length; ++k) sum += left[k] * right[k];
    return sum;
}

// The least-squares fit of one segment of the preamble to shifted copies of the samples.
class SegmentFit {
public:
    SegmentFit(size_t parts, size_t targets, size_t length, size_t reach)
        : parts(parts), targets(targets), length(length), reach(reach), span(length + 2 * reach),
          columns(parts * (2 * reach + 1)), width(columns + targets), window(parts * span),
          ones(span, 1.0), sums(columns), system(columns * width)
    {
    }

    // Adds the energy explained by the middle tap, and by all taps, to `share`.
    void add(const float* samples, size_t sps, const double* wanted, double* share)
    {
        const double ridge = 1e-9 * load(samples, sps);
        if (!(ridge > 0 && std::isfinite(ridge))) return;
        correlate(wanted);
        for (size_t pivot = 0; pivot < columns; ++pivot) {
            const double* row = &system[pivot * width];
            const double inverse = 1 / (row[pivot] + ridge);
            for (size_t target = columns; target < width; ++target) {
                const double gain = row[target] * row[target] * inverse;
                share[0] += pivot < parts ? gain : 0;
                share[1] += gain;
            }
            for (size_t below = pivot + 1; below < columns; ++below) {
                double* HWY_RESTRICT other = &system[below * width];
                const double factor = row[below] * inverse;
                for (size_t k = below; k < width; ++k) other[k] -= factor * row[k];
            }
        }
    }

private:
    // Takes every sps-th sample, less the mean. Returns the energy.
    double load(const float* samples, size_t sps)
    {
        for (size_t part = 0; part < parts; ++part) {
            double* values = &window[part * span];
            for (size_t k = 0; k < span; ++k) values[k] = samples[k * sps * parts + part];
            const double mean = dot(values, ones.data(), span) / span;
            for (size_t k = 0; k < span; ++k) values[k] -= mean;
        }
        return dot(window.data(), window.data(), window.size());
    }

    // The middle tap comes first, so that one elimination gives both shares.
    size_t column(size_t lag, size_t part) const
    {
        return parts * (lag == reach ? 0 : lag + (lag < reach)) + part;
    }

    // Fills the normal equations. Each product follows from the one a lag earlier.
    void correlate(const double* wanted)
    {
        const size_t lags = 2 * reach + 1;
        for (size_t part = 0; part < parts; ++part) {
            const double* values = &window[part * span];
            double sum = dot(values, ones.data(), length);
            for (size_t lag = 0; lag < lags; ++lag) {
                if (lag) sum += values[lag - 1 + length] - values[lag - 1];
                sums[column(lag, part)] = sum;
                for (size_t target = 0; target < targets; ++target)
                    system[column(lag, part) * width + columns + target] =
                        dot(values + lag, wanted + target * length, length);
            }
        }
        const double reciprocal = 1.0 / length;
        for (size_t part = 0; part < parts; ++part)
            for (size_t other = 0; other < parts; ++other)
                for (size_t shift = other < part; shift < lags; ++shift) {
                    const double *left = &window[part * span], *right = &window[other * span + shift];
                    double product = dot(left, right, length);
                    for (size_t lag = 0; lag + shift < lags; ++lag) {
                        if (lag)
                            product += left[lag - 1 + length] * right[lag - 1 + length] -
                                       left[lag - 1] * right[lag - 1];
                        const size_t i = column(lag, part), j = column(lag + shift, other);
                        system[std::min(i, j) * width + std::max(i, j)] =
                            product - sums[i] * sums[j] * reciprocal;
                    }
                }
    }

    const size_t parts, targets, length, reach, span, columns, width;
    std::vector<double> window, ones, sums, system;
};

} // namespace

size_t ScreenSigns(Span<const float, 2> samples, size_t sps, size_t first,
                   Span<const std::int8_t, 2> signs, std::int64_t level, Span<std::int64_t> passed)
{
    if (samples.shape[1] == 1) return screen<1, 1>(samples, sps, first, signs, level, passed);
    if (signs.shape[0] == 1) return screen<2, 1>(samples, sps, first, signs, level, passed);
    return screen<2, 2>(samples, sps, first, signs, level, passed);
}

void ExplainPreamble(Span<const float, 2> samples, size_t sps, Span<const std::int64_t> starts,
                     Span<const double, 3> preamble, size_t reach, Span<double, 2> shares)
{
    const auto [segments, targets, length] = preamble.shape;
    SegmentFit fit(samples.shape[1], targets, length, reach);
    for (size_t index = 0; index < starts.size(); ++index) {
        double share[2] = {};
        for (size_t segment = 0; segment < segments; ++segment) {
            const size_t first = starts[index] - reach * sps + segment * length * sps;
            fit.add(samples.row(first), sps, preamble.row(segment), share);
        }
        for (size_t k = 0; k < 2; ++k) shares.row(index)[k] = share[k] / (segments * targets);
    }
}

} // namespace lerbf::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lerbf {

HWY_EXPORT(ScreenSigns);
HWY_EXPORT(ExplainPreamble);

static void require_samples(Span<const float, 2> samples, std::size_t sps, std::size_t targets)
{
    require(samples.shape[1] == 1 || samples.shape[1] == 2, "samples must have 1 or 2 parts");
    require(targets >= 1 && targets <= samples.shape[1], "the preamble has too many parts");
    require(sps >= 1 && sps <= 1024, "sps must be from 1 to 1024");
}

std::size_t screen_signs(Span<const float, 2> samples, std::size_t sps, std::size_t first,
                         Span<const std::int8_t, 2> signs, std::int64_t level,
                         Span<std::int64_t> passed)
{
    require_samples(samples, sps, signs.shape[0]);
    const std::size_t run = 32 * sps, usable = samples.shape[0] / run * run;
    require(signs.shape[1] >= 1, "signs must not be empty");
    require(first <= usable && first + passed.size() + (signs.shape[1] - 1) * sps <= usable,
            "the starts must lie in whole runs of the samples");
    return HWY_DYNAMIC_DISPATCH(ScreenSigns)(samples, sps, first, signs, level, passed);
}

void explain_preamble(Span<const float, 2> samples, std::size_t sps,
                      Span<const std::int64_t> starts, Span<const double, 3> preamble,
                      std::size_t reach, Span<double, 2> shares)
{
    require_samples(samples, sps, preamble.shape[1]);
    require(preamble.size() > 0 && reach <= 64, "the preamble is empty, or the reach too long");
    require(shares.shape[0] == starts.size() && shares.shape[1] == 2, "two shares a start");
    const std::size_t ahead = (preamble.shape[0] * preamble.shape[2] + reach - 1) * sps;
    for (std::size_t index = 0; index < starts.size(); ++index)
        require(starts[index] >= std::int64_t(reach * sps) &&
                    starts[index] + ahead < samples.shape[0],
                "a start lies outside the samples");
    HWY_DYNAMIC_DISPATCH(ExplainPreamble)(samples, sps, starts, preamble, reach, shares);
}

} // namespace lerbf
#endif
