// Twins of python/lerbf/kernels/preamble.py.
#include <algorithm>
#include <cmath>
#include <cstdint>
#include <vector>

#include "lerbf/tuner.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "preamble.cc"
#include <hwy/foreach_target.h>

#include "screen-inl.h"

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
    void add(const float* samples, const double* wanted, double* share)
    {
        const double ridge = 1e-9 * load(samples);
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
    double load(const float* samples)
    {
        for (size_t part = 0; part < parts; ++part) {
            double* values = &window[part * span];
            for (size_t k = 0; k < span; ++k) values[k] = samples[k * parts + part];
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

void Screen(Span<const float, 3> rows, size_t first, Span<const std::int32_t> lags,
            Span<const std::int32_t, 3> places, size_t span, Span<float, 2> scores)
{
    (rows.shape[0] == 2 ? screening::screen<true> : screening::screen<false>)(rows, first, lags,
                                                                              places, span, scores);
}

void ExplainPreamble(Span<const float, 2> samples, Span<const double, 3> preamble, size_t reach,
                     Span<double> shares)
{
    const auto [segments, targets, length] = preamble.shape;
    SegmentFit fit(samples.shape[1], targets, length, reach);
    double share[2] = {};
    for (size_t segment = 0; segment < segments; ++segment)
        fit.add(samples.row(segment * length), preamble.row(segment), share);
    for (size_t k = 0; k < 2; ++k) shares[k] = share[k] / (segments * targets);
}

} // namespace lerbf::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lerbf {

HWY_EXPORT(Screen);
HWY_EXPORT(ExplainPreamble);

void screen(Span<const float, 3> rows, std::size_t first, Span<const std::int32_t> lags,
            Span<const std::int32_t, 3> places, Span<float, 2> scores)
{
    require(rows.shape[0] - 1 < 2 && scores.shape[0] == rows.shape[1] &&
                places.shape[0] == lags.size() && places.shape[1] == 4 && places.shape[2] <= 128,
            "the screen's arrays do not match");
    std::int64_t span = 0;
    for (std::size_t k = 0; k < places.size(); ++k) {
        const std::int64_t lag = lags[k / (4 * places.shape[2])];
        require(lag >= 0 && places[k] >= -1, "a lag or a place is negative");
        span = std::max(span, places[k] + lag + 1);
    }
    require(first <= rows.shape[2] && first + scores.shape[1] + span <= rows.shape[2] + 1,
            "the starts must lie inside the rows");
    HWY_DYNAMIC_DISPATCH(Screen)(rows, first, lags, places, span, scores);
}

void explain_preamble(Span<const float, 2> samples, Span<const double, 3> preamble,
                      std::size_t reach, Span<double> shares)
{
    require(samples.shape[1] - 1 < 2 && preamble.size() > 0 &&
                preamble.shape[1] <= samples.shape[1] && reach <= 64 && shares.size() == 2,
            "the preamble does not match the samples");
    require(samples.shape[0] >= preamble.shape[0] * preamble.shape[2] + 2 * reach,
            "there are too few samples");
    HWY_DYNAMIC_DISPATCH(ExplainPreamble)(samples, preamble, reach, shares);
}

} // namespace lerbf
#endif
