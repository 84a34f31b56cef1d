// Twin of lerbf/kernels/equalize.py.
#include "lerbf/equalizers.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "equalize.cc"
#include <hwy/foreach_target.h>

#include "survivors-inl.h"
#include "tied_network-inl.h"
#include "tracking-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lerbf::HWY_NAMESPACE::equalizer {

using namespace trellis;

template <bool Complex>
class Loop : TrellisArrays {
    using C = Vector<Complex>;
    using Run = tracking::Run<Complex>;
    static constexpr std::size_t kParts = 1 + Complex, kMaxSize = 160;

public:
    explicit Loop(const TrellisArrays& arrays)
        : TrellisArrays(arrays), run_(seen.shape[1], tracker.window), length_(tracker.length),
          filtering_(run_.planes * run_.window), padded_(weights.shape[2]),
          taps_(row<Complex>(weights.row(0), padded_)),
          trellis_(tracker.bits, tracker.memory, length_, points.row(0), table.data)
    {
    }

    void run(float* symbols, float* llrs, bool learn)
    {
        const std::size_t at = tracker.count, window = run_.window;
        run_.read(front, stream);
        for (std::size_t t = 0; t < kRun; t += N) C::zero().store(run_.filtered + t);
        for (std::size_t k = 0; k < run_.planes; ++k) {
            const auto kept =
                row<Complex>(seen.data + k * kHistory + at % kHistory, run_.planes * kHistory);
            for (std::size_t t = 0; t < kRun; t += N) C::load(run_.plane(k) + t).store(kept + t);
            Run::filter(taps_ + k * window, window, run_.plane(k), run_.filtered + 0);
        }
        if (tracker.silence) fill_silence(at);
        trellis_.prepare(taps_ + filtering_, levels.noise, &decided[(at - kRun) % kHistory]);
        search(at, llrs, learn);
        std::memcpy(symbols, means.row((at - kRun) % kRing), kRun * kParts * sizeof(float));

        measure_errors(at);
        float expected = 0;
        for (std::size_t k = 0; k < length_; ++k) expected += std::norm(taps_[filtering_ + k]);
        if (run_.is_fit_to_learn(levels, expected)) {
            for (std::size_t k = 0; k < run_.planes; ++k)
                Run::correlate(run_.errors + 0, run_.plane(k), window, gradient_ + k * window);
            run_.steer_by_errors(front, levels, taps_, 1, gradient_ + 0, window, learn);
            if (learn) descend();
        }
        advance(front, kRun);
        tracker.count = std::int64_t(at + kRun);
    }

private:
    void fill_silence(std::size_t at)
    {
        const Row<Complex> filtered = run_.filtered + 0, target = taps_ + filtering_;
        for (std::size_t t = 0; t < kRun; ++t)
            for (std::size_t age = 0; age < length_ && tracker.silence + age <= at + t; ++age)
                filtered.set(t, filtered[t] + target[length_ - 1 - age] * trellis_.points[0]);
    }

    HWY_INLINE void search(std::size_t at, float* llrs, bool learn)
    {
        float* kept = metrics.size() ? metrics.data : nullptr;
        if (kept || !tracker.is_network)
            survivors_.search(run_.filtered + 0, costs.row(0), words.data, kept, at);
        if (kept) survivors_.bit_llrs(kept, at, llrs);

        const auto labels = row<Complex>(points.row(1), trellis_.order);
        std::uint8_t path[kRing];
        Value outputs[kRun];
        const std::size_t lag = tracker.is_network ? trellis_.memory : kRun;
        if (tracker.is_network) {
            auto older = Word(tracker.older);
            network_.search(run_.filtered + 0, costs.row(1), older,
                            float(learn * tracker.ler_step * tracking::pace(levels)),
                            float(tracker.rho), labels, outputs, path);
            tracker.older = older;
        } else {
            survivors_.trace_back(costs.row(0), words.data, at, path);
            for (std::size_t t = 0; t < kRun; ++t) outputs[t] = labels[path[t]];
        }
        std::uint8_t* ring = decided.data;
        for (std::size_t t = 0; t < kRun + lag; ++t) ring[(at - lag + t) % kHistory] = path[t];
        for (std::size_t t = 0; t < kRun; ++t)
            std::memcpy(means.data + (at - lag + t) % kRing * kParts, outputs + t,
                        kParts * sizeof(float));
    }

    HWY_INLINE void measure_errors(std::size_t at)
    {
        for (std::size_t k = 0, word = 0; k < kRun + length_ - 1; ++k) {
            const std::size_t digit =
                decided[(at - length_ + 1 + k) % kHistory] & (trellis_.order - 1);
            word = (word << trellis_.bits | digit) & (trellis_.branches - 1);
            (negated_ + 0).set(k, -trellis_.points[digit]);
            if (const std::size_t t = k - (length_ - 1); t < kRun)
                (run_.errors + 0).set(t, (run_.filtered + 0)[t] - trellis_.offsets[word]);
        }
        Run::filter(taps_ + filtering_, length_, negated_ + 0, run_.errors + 0);
    }

    HWY_INLINE void descend()
    {
        const std::size_t size = filtering_ + length_;
        Run::correlate(run_.errors + 0, negated_ + 0, length_, gradient_ + filtering_);
        for (std::size_t k = size; k < padded_; k += N) C::zero().store(gradient_ + k);
        const auto columns = row<Complex>(inverse.data, size * padded_);
        const auto trend = row<Complex>(weights.row(1), padded_);
        const float step = float(std::min(tracker.step, 0.4 * tracking::pace(levels)));
        Buffer<Complex, kMaxSize> direction;
        C gains = C::zero(), agreements = C::zero();
        for (std::size_t n = 0; n < padded_; n += N) {
            C sums[2] = {C::zero(), C::zero()};
            for (std::size_t k = 0; k < size; ++k) {
                sums[0].add_product(C::all((gradient_ + 0)[k]),
                                    C::load(columns + (k * padded_ + n)));
                std::swap(sums[0], sums[1]);
            }
            const C towards = sums[0] + sums[1], before = C::load(trend + n);
            towards.store(direction + n);
            gains.add_correlation(towards, C::load(gradient_ + n));
            agreements.add_correlation(before, C::load(gradient_ + n));
            (before * hn::Set(d, 1 - step) + towards).store(trend + n);
        }
        const float gain = total(gains.re) + 1e-20f, agreement = total(agreements.re) / gain;
        const float curvature = gain / (kRun * kRun * Run::power(run_.errors + 0) + 1e-20f);
        const V rate = hn::Set(d, step / (kRun * (1 + step * curvature)));
        for (std::size_t n = 0; n < padded_; n += N)
            (C::load(taps_ + n) - C::load(direction + n) * rate).store(taps_ + n);
        tracker.step = std::clamp(step * (1 + std::clamp(2 * step * agreement, -0.3f, 0.3f)),
                                  1.0f / 256, 0.4f);
    }

    Run run_;
    const std::size_t length_, filtering_, padded_;
    const Row<Complex> taps_;
    Trellis<Complex> trellis_;
    Survivors<Complex> survivors_{trellis_};
    TiedNetwork<Complex> network_{trellis_};
    Buffer<Complex, Run::kStride> negated_{};
    Buffer<Complex, kMaxSize> gradient_{};
};

template <bool Complex>
void run_all(const TrellisArrays& arrays, Span<float, 2> symbols, Span<float, 2> llrs, bool learn)
{
    Loop<Complex> loop(arrays);
    for (std::size_t first = 0; first < symbols.shape[0]; first += kRun)
        loop.run(symbols.row(first), llrs.row(first), learn);
}

} // namespace lerbf::HWY_NAMESPACE::equalizer

namespace lerbf::HWY_NAMESPACE {

void equalize_runs(const TrellisArrays& arrays, Span<float, 2> symbols, Span<float, 2> llrs,
                   bool learn)
{
    (arrays.stream.parts() == 2 ? equalizer::run_all<true>
                                : equalizer::run_all<false>)(arrays, symbols, llrs, learn);
}

} // namespace lerbf::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lerbf {

HWY_EXPORT(equalize_runs);

void equalize(Record<FrontEnd> front, Span<const float, 2> bank, Span<const float, 2> samples,
              std::int64_t origin, Record<Levels> levels, Record<Tracker> tracker,
              Span<float, 3> weights, Span<const float, 3> inverse, Span<const float, 3> points,
              Span<float, 2> table, Span<float, 2> costs, Span<std::uint32_t, 2> words,
              Span<float, 2> metrics, Span<float, 2> means, Span<std::uint8_t> decided,
              Span<float, 3> seen, Span<float, 2> symbols, Span<float, 2> llrs, bool learn)
{
    const std::size_t parts = samples.shape[1], planes = seen.shape[1], ring = 2 * kRun;
    const std::size_t bits = tracker->bits, memory = tracker->memory;
    const std::size_t window = tracker->window, length = tracker->length;
    require(parts - 1 < 2 && planes - 1 < 2 && window - 1 < kMaxWindow,
            "the filter is out of range");
    require(bits - 1 < 6 && memory < 12 && bits * memory >= 4 && bits * (memory + 1) <= 12 &&
                length > memory && length <= 33,
            "the trellis is out of range");
    const std::size_t order = 1 << bits, states = 1 << bits * memory, branches = order * states;
    const std::size_t size = planes * window + length, padded = hwy::RoundUpTo(size, kMaxLanes);
    const std::size_t count = symbols.shape[0], soft = metrics.shape[0] != 0;
    require(weights.has_shape({2, parts, padded}) && inverse.has_shape({parts, size, padded}) &&
                points.has_shape({2, parts, order}) && table.has_shape({parts + 2, branches}) &&
                costs.has_shape({2, states}) && words.has_shape({ring, states}) &&
                metrics.has_shape({soft * ring, branches + states}) &&
                means.has_shape({ring, parts}) && decided.has_shape({kHistory}) &&
                seen.has_shape({parts, planes, kHistory}) && tracker->count % kRun == 0,
            "the state's arrays do not match its sizes");
    require(count % kRun == 0 && symbols.shape[1] == parts && llrs.has_shape({count, soft * bits}),
            "the outputs must hold whole runs");
    const TrellisArrays arrays{*front.data,  {bank, samples, origin},
                               *levels.data, *tracker.data,
                               weights,      inverse,
                               points,       table,
                               costs,        words,
                               metrics,      means,
                               decided,      seen};
    HWY_DYNAMIC_DISPATCH(equalize_runs)(arrays, symbols, llrs, learn);
}

} // namespace lerbf
#endif
