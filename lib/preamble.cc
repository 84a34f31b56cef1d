// Twins of python/lerbf/kernels/preamble.py.
#include <algorithm>
#include <cmath>
#include <cstdint>
#include <vector>

#include "lerbf/multiuser.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "preamble.cc"
#include <hwy/foreach_target.h>

#include "sign_screen-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lerbf::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using std::size_t;

double dot(const double* left, const double* right, size_t length)
{
    const hn::CappedTag<double, 8> doubles;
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
                    const double *left = &window[part * span],
                                 *right = &window[other * span + shift];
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
    if (samples.shape[1] == 1)
        return sign_screen::screen<1>(samples, sps, first, signs, level, passed);
    return sign_screen::screen<2>(samples, sps, first, signs, level, passed);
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
    require(signs.shape[1] >= 1 && signs.shape[1] <= 256, "there must be 1 to 256 signs");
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
