// The twins of python/lerbf/kernels/counting.py.
#include <algorithm>

#include "lerbf/testbed.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "counting.cc"
#include <hwy/foreach_target.h>

#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace lerbf::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

constexpr hn::ScalableTag<float> df;
constexpr std::size_t lanes = hn::MaxLanes(df), cell = 128;
constexpr std::uint16_t blank = 0x100;

template <std::size_t Parts>
void label_all(Span<const std::complex<float>> points, const float* values,
               Span<std::uint16_t> labels)
{
    const hn::RebindToSigned<decltype(df)> di;
    const hn::Rebind<std::uint16_t, decltype(df)> dl;
    const std::size_t size = labels.size(), whole = size - size % lanes, choices = points.size();
    const bool zero_is_a_point = std::count(points.data, points.data + choices, 0.0f) > 0;
    float slopes[blank][2], offsets[blank];
    for (std::size_t p = 0; p < choices; ++p) {
        slopes[p][0] = points[p].real(), slopes[p][1] = points[p].imag();
        offsets[p] = -0.5f * std::norm(points[p]);
    }
    HWY_ALIGN float last_values[Parts * lanes] = {};
    HWY_ALIGN std::uint16_t last_labels[lanes];
    std::copy(values + Parts * whole, values + Parts * size, last_values);
    for (std::size_t k = 0; k < size; k += lanes) {
        const float* const from = k < whole ? values + Parts * k : last_values;
        auto x = hn::LoadU(df, from), y = hn::Zero(df);
        if constexpr (Parts == 2) hn::LoadInterleaved2(df, from, x, y);
        auto best = hn::Set(df, -INFINITY);
        auto label = hn::Zero(di), candidate = hn::Zero(di);
        for (std::size_t p = 0; p < choices; ++p) {
            auto score = hn::MulAdd(x, hn::Set(df, slopes[p][0]), hn::Set(df, offsets[p]));
            if constexpr (Parts == 2) score = hn::MulAdd(y, hn::Set(df, slopes[p][1]), score);
            label = hn::IfThenElse(hn::RebindMask(di, hn::Gt(score, best)), candidate, label);
            best = hn::Max(best, score);
            candidate = hn::Add(candidate, hn::Set(di, 1));
        }
        const auto magnitude = hn::Add(hn::Abs(x), hn::Abs(y));
        const auto usable = hn::And(hn::Gt(magnitude, hn::Set(df, zero_is_a_point ? -1.0f : 0.0f)),
                                    hn::Lt(magnitude, hn::Set(df, INFINITY)));
        label = hn::IfThenElse(hn::RebindMask(di, usable), label, hn::Set(di, blank));
        hn::StoreU(hn::DemoteTo(dl, label), dl, k < whole ? labels.data + k : last_labels);
    }
    std::copy_n(last_labels, size - whole, labels.data + whole);
}

} // namespace

void LabelValues(Span<const std::complex<float>> points, const float* values, bool is_complex,
                 Span<std::uint16_t> labels)
{
    (is_complex ? label_all<2> : label_all<1>)(points, values, labels);
}

void TallyCells(const std::uint16_t* received, const std::uint16_t* sent, std::uint16_t bits,
                Span<std::int64_t, 2> cells)
{
    const hn::ScalableTag<std::uint16_t> d;
    const auto blanks = hn::Set(d, blank), zero = hn::Zero(d), one = hn::Set(d, 1);
    for (std::size_t c = 0; c < cells.shape[1]; ++c, received += cell, sent += cell) {
        auto symbols = zero, errors = zero, half_errors = zero;
        for (std::size_t k = 0; k < cell; k += hn::Lanes(d)) {
            const auto label = hn::LoadU(d, sent + k);
            const auto left_out = hn::TestBit(label, blanks);
            const auto differs = hn::Xor(label, hn::LoadU(d, received + k));
            const auto wrong = hn::IfThenZeroElse(left_out, differs);
            const auto halves = hn::IfThenElse(hn::TestBit(wrong, blanks), hn::Set(d, bits),
                                               hn::ShiftLeft<1>(hn::PopulationCount(wrong)));
            symbols = hn::Add(symbols, hn::IfThenZeroElse(left_out, one));
            errors = hn::Add(errors, hn::Min(wrong, one));
            half_errors = hn::Add(half_errors, halves);
        }
        const auto both = hn::GetLane(hn::SumOfLanes(d, hn::Or(symbols, hn::ShiftLeft<8>(errors))));
        cells.row(0)[c] = both & 0xFF;
        cells.row(1)[c] = both >> 8;
        cells.row(2)[c] = (hn::GetLane(hn::SumOfLanes(d, half_errors)) + 1) / 2;
    }
}

} // namespace lerbf::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lerbf {

HWY_EXPORT(LabelValues);
HWY_EXPORT(TallyCells);

template <class T>
void label_values(Span<const std::complex<float>> points, Span<const T> values,
                  Span<std::uint16_t> labels)
{
    require(points.size() <= 256 && values.size() == labels.size(), "sizes must agree");
    HWY_DYNAMIC_DISPATCH(LabelValues)
    (points, reinterpret_cast<const float*>(values.data), sizeof(T) > sizeof(float), labels);
}

template decltype(label_values<float>) label_values<float>;
template decltype(label_values<std::complex<float>>) label_values<std::complex<float>>;

void shift_bytes(Span<const std::uint16_t> labels, int shift, Span<std::uint16_t> shifted)
{
    require(labels.size() == shifted.size() + 1 && shift > 0 && shift < 8, "a byte has 8 bits");
    const std::uint16_t factor = 1 << shift; // products stay in 16-bit vectors, and shifts do not
    for (std::size_t k = 0, size = shifted.size(); k < size; ++k) {
        const std::uint16_t head = labels[k] * factor, tail = labels[k + 1] * factor;
        shifted[k] = ((head | tail >> 8) & 0xFF) | ((labels[k] | labels[k + 1]) & 0x100);
    }
}

void tally_cells(Span<const std::uint16_t> received, Span<const std::uint16_t> sent, int bits,
                 Span<std::int64_t, 2> cells)
{
    require(cells.shape[0] == 3 && sent.size() == 128 * cells.shape[1] &&
                received.size() == sent.size(),
            "both streams must fill the cells");
    require(bits >= 1 && bits <= 8, "a label has 1 to 8 bits");
    HWY_DYNAMIC_DISPATCH(TallyCells)(received.data, sent.data, bits, cells);
}

} // namespace lerbf
#endif
