// Twin of lerbf/kernels/tracking.py, with the filtering that both equalizer loops do over a run.
// Included once for each instruction set.
#if defined(LERBF_TRACKING_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef LERBF_TRACKING_INL_H
#undef LERBF_TRACKING_INL_H
#else
#define LERBF_TRACKING_INL_H
#endif

#include "front_end-inl.h"
#include "lerbf/equalizers.h"
#include "planar-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lerbf::HWY_NAMESPACE::tracking {

using namespace planar;

HWY_INLINE double agility(const Levels& levels)
{
    return std::clamp((levels.tolerance * levels.signal / levels.noise - 1.5) / 6, 0.1, 1.0);
}

HWY_INLINE double pace(const Levels& levels) { return agility(levels) * agility(levels); }

// One run: its conditioned samples, what a filter made of them, and the errors in that.
template <bool Complex>
class Run {
    using C = Vector<Complex>;

public:
    static constexpr std::size_t kStride = kRun + kMaxWindow + kMaxLanes;

    const std::size_t planes, window;
    Buffer<Complex, kRun> filtered, errors;

    Run(std::size_t planes, std::size_t window) : planes(planes), window(window) {}

    HWY_INLINE void read(FrontEnd& front, const Stream& stream)
    {
        front_end::condition(front, stream, kRun + window - 1, {samples_, planes, kStride});
    }

    Row<Complex> plane(std::size_t k)
    {
        return row<Complex>(samples_ + k * kStride, planes * kStride);
    }

    // out[t] += the sum over k of taps[k] in[t + k]
    static HWY_INLINE void filter(Row<Complex> taps, std::size_t count, Row<Complex> in,
                                  Row<Complex> out)
    {
        constexpr std::size_t kAtOnce = std::min<std::size_t>(kRun / N, 4);
        for (std::size_t t = 0; t < kRun; t += kAtOnce * N) {
            C sums[kAtOnce];
            for (std::size_t v = 0; v < kAtOnce; ++v) sums[v] = C::load(out + (t + v * N));
            for (std::size_t k = 0; k < count; ++k)
                for (std::size_t v = 0; v < kAtOnce; ++v)
                    sums[v].add_product(C::all(taps[k]), C::load(in + (t + v * N + k)));
            for (std::size_t v = 0; v < kAtOnce; ++v) sums[v].store(out + (t + v * N));
        }
    }

    // out[k] = the sum over t of factors[t] conj(in[t + k]), for whole vectors of k
    static HWY_INLINE void correlate(Row<Complex> factors, Row<Complex> in, std::size_t count,
                                     Row<Complex> out)
    {
        for (std::size_t k = 0; k < count; k += N) {
            C sums[4] = {C::zero(), C::zero(), C::zero(), C::zero()};
            for (std::size_t t = 0; t < kRun; t += 4)
                for (std::size_t v = 0; v < 4; ++v)
                    sums[v].add_correlation(C::all(factors[t + v]), C::load(in + (t + v + k)));
            (sums[0] + sums[1] + (sums[2] + sums[3])).store(out + k);
        }
    }

    static HWY_INLINE float power(Row<Complex> values)
    {
        V sum = hn::Zero(d);
        for (std::size_t t = 0; t < kRun; t += N) sum = C::load(values + t).norm_plus(sum);
        return total(sum) / kRun;
    }

    HWY_INLINE bool is_fit_to_learn(Levels& levels, float expected)
    {
        const double signal = power(filtered + 0), error = power(errors + 0), noise = levels.noise;
        const bool is_silent = signal < 0.05 * expected;
        const bool is_fit = !is_silent && error < 4 * noise + levels.tolerance;
        if (!is_silent) levels.noise += (std::min(std::max(error, 1e-6), 4 * noise) - noise) / 32;
        levels.signal += (signal - levels.signal) / 32;
        levels.input += (power(plane(0)) - levels.input) / 32;
        levels.held += (!is_fit - levels.held) / 32;
        return is_fit;
    }

    // The planes of `taps` and `gradient` lie `stride` apart. The taps count `scale` times.
    HWY_INLINE void steer_by_errors(FrontEnd& front, const Levels& levels, Row<Complex> taps,
                                    float scale, Row<Complex> gradient, std::size_t stride,
                                    bool learn)
    {
        C turn = C::zero(), offset = C::zero();
        V energy = hn::Zero(d);
        for (std::size_t t = 0; t < kRun; t += N) {
            const C error = C::load(errors + t), model = C::load(filtered + t) - error;
            turn.add_correlation(error, model);
            energy = model.norm_plus(energy);
            offset = offset + error;
        }
        Value passed = 0, slope = 0;
        for (std::size_t k = 0; k < window; ++k) passed += taps[k];
        if (planes == 2) {
            const Row<Complex> late = taps + stride;
            for (std::size_t k = 0; k < window; ++k) {
                const Value before = k ? late[k - 1] : 0, after = k + 1 < window ? taps[k + 1] : 0;
                passed += late[k];
                slope += gradient[k] * std::conj(before - late[k]) +
                         gradient[stride + k] * std::conj(taps[k] - after);
            }
        }
        passed *= scale;
        const Value dc = offset.sum() * std::conj(passed) / (kRun * (std::norm(passed) + 0.1f));
        steer(front, turn.sum().imag() / (total(energy) + 1),
              levels.timing_gain * scale * slope.real() / kRun, learn ? dc : 0, agility(levels));
    }

private:
    alignas(64) float samples_[(1 + Complex) * 2 * kStride] = {};
};

} // namespace lerbf::HWY_NAMESPACE::tracking
HWY_AFTER_NAMESPACE();

#endif
