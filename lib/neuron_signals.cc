// The twins of python/lerbf/kernels/neuron.py that prepare its signals.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "neuron_signals.cc"
#include <hwy/foreach_target.h>

#include "neuron_rules-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lerbf::neuron::HWY_NAMESPACE {

// The offsets of even and odd floats differ for complex samples.
bool scale(const float* samples, std::size_t size, float even, float odd, float gain, float limit,
           float* scaled)
{
    int outside = 0;
    const auto scale_one = [&](std::size_t i, float offset) HWY_ATTR {
        scaled[i] = (samples[i] - offset) * gain;
        outside |= !(std::abs(scaled[i]) <= limit);
    };
    for (std::size_t pair = 0; pair < size / 2; ++pair) {
        scale_one(2 * pair, even);
        scale_one(2 * pair + 1, odd);
    }
    if (size % 2) scale_one(size - 1, even);
    return !outside;
}

// The sum of conj(a) b, in double precision.
template <class T>
HWY_INLINE Wide<T> dot(const T* a, const T* b, std::size_t count)
{
    std::size_t k = 0;
    Wide<T> total = 0;
#if HWY_TARGET != HWY_SCALAR
    const hn::ScalableTag<double> d;
    const hn::Rebind<float, decltype(d)> narrow;
    constexpr std::size_t lanes = hn::MaxLanes(d), stride = 4 * lanes / parts<T>;
    hn::Vec<decltype(d)> straight[4], crossed[4];
    for (std::size_t j = 0; j < 4; ++j) straight[j] = crossed[j] = hn::Zero(d);
    for (; k + stride <= count; k += stride)
        for (std::size_t j = 0; j < 4; ++j) {
            const auto load = [&](const T* from) HWY_ATTR {
                const float* start = reinterpret_cast<const float*>(from + k) + j * lanes;
                return hn::PromoteTo(d, hn::LoadU(narrow, start));
            };
            const auto x = load(a), y = load(b);
            straight[j] = hn::MulAdd(x, y, straight[j]);
            if constexpr (parts<T> == 2) crossed[j] = hn::MulAdd(x, hn::Reverse2(d, y), crossed[j]);
        }
    const auto cross = crossed[0] + crossed[1] + crossed[2] + crossed[3];
    total = join<T>(sum(d, straight[0] + straight[1] + straight[2] + straight[3]),
                    sum(d, hn::OddEven(hn::Neg(cross), cross)));
#endif
    for (; k < count; ++k) total += conjugate(Wide<T>(a[k])) * Wide<T>(b[k]);
    return total;
}

// Where two terms are each the one before, delayed, their sum differs from that pair's only at the
// ends. The cost is then that of a few rows of the matrix.
template <class T>
void correlate(Span<const T, 2> tape, Span<const std::int64_t> offsets, std::size_t begin,
               std::size_t end, Span<Wide<T>, 2> gram)
{
    const std::size_t size = offsets.size();
    const auto term = [&](std::size_t t, std::size_t column)
                          HWY_ATTR { return tape.data + (offsets[t] + std::int64_t(column)); };
    const auto product = [&](std::size_t i, std::size_t j, std::size_t column) HWY_ATTR {
        return conjugate(Wide<T>(*term(i, column))) * Wide<T>(*term(j, column));
    };
    const auto is_delayed = [&](std::size_t t) { return t && offsets[t] == offsets[t - 1] - 1; };
    std::fill_n(gram.data, gram.size(), 0);
    for (std::size_t stop; begin < end; begin = stop + 1) {
        for (stop = begin; stop < end && !std::isnan(std::real(tape.row(target_row)[stop]));)
            ++stop;
        for (std::size_t distance = 0; distance < size && stop > begin; ++distance) {
            Wide<T> value = 0;
            for (std::size_t i = 0, j = distance; j < size; ++i, ++j) {
                if (is_delayed(i) && is_delayed(j))
                    value += product(i, j, begin) - product(i - 1, j - 1, stop - 1);
                else
                    value = dot(term(i, begin), term(j, begin), stop - begin);
                gram.row(j)[i] = conjugate(gram.row(i)[j] += value);
            }
        }
    }
}

void correlate_real(Span<const float, 2> tape, Span<const std::int64_t> offsets, std::size_t begin,
                    std::size_t end, Span<double, 2> gram)
{
    correlate(tape, offsets, begin, end, gram);
}

void correlate_complex(Span<const Complex, 2> tape, Span<const std::int64_t> offsets,
                       std::size_t begin, std::size_t end, Span<std::complex<double>, 2> gram)
{
    correlate(tape, offsets, begin, end, gram);
}

} // namespace lerbf::neuron::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lerbf::neuron {

HWY_EXPORT(scale);
HWY_EXPORT(correlate_real);
HWY_EXPORT(correlate_complex);

template <class T>
bool standardize(Span<const T> samples, std::complex<double> offset, double gain, double limit,
                 Span<T> scaled)
{
    require(samples.size() == scaled.size(), "each sample needs a place");
    const double odd = parts<T> == 2 ? offset.imag() : offset.real();
    return HWY_DYNAMIC_DISPATCH(scale)(reinterpret_cast<const float*>(samples.data),
                                       parts<T> * samples.size(), offset.real(), odd, gain, limit,
                                       reinterpret_cast<float*>(scaled.data));
}

template <class T>
void correlate_terms(Span<const T, 2> tape, Span<const std::int64_t> offsets, std::size_t begin,
                     std::size_t end, Span<Wide<T>, 2> gram)
{
    require_on_tape(tape, offsets, begin, end);
    require(gram.shape[0] == offsets.size() && gram.shape[1] == offsets.size(),
            "the matrix needs a row and a column for each term");
    if constexpr (parts<T> == 1)
        HWY_DYNAMIC_DISPATCH(correlate_real)(tape, offsets, begin, end, gram);
    else
        HWY_DYNAMIC_DISPATCH(correlate_complex)(tape, offsets, begin, end, gram);
}

template decltype(standardize<float>) standardize<float>;
template decltype(standardize<Complex>) standardize<Complex>;
template decltype(correlate_terms<float>) correlate_terms<float>;
template decltype(correlate_terms<Complex>) correlate_terms<Complex>;

} // namespace lerbf::neuron
#endif
