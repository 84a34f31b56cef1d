// Twin of lerbf/kernels/linear.py, with vectors across time.
#include "lerbf/equalizers.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "linear.cc"
#include <hwy/foreach_target.h>

#include "tracking-inl.h"

#include <hwy/contrib/math/math-inl.h>

HWY_BEFORE_NAMESPACE();
namespace lerbf::HWY_NAMESPACE::linear {

using namespace tracking;

enum Rule { kLms, kRls, kLber, kAmber, kDifference };

template <bool Complex>
class Loop : LinearArrays {
    using C = Vector<Complex>;
    using Run = tracking::Run<Complex>;
    static constexpr std::size_t kParts = 1 + Complex, kSize = 2 * kMaxWindow;

public:
    explicit Loop(const LinearArrays& arrays)
        : LinearArrays(arrays), run_(weights.shape[1], state.window), order_(points.shape[1]),
          taps_(row<Complex>(weights.data, run_.planes * kMaxWindow)),
          points_(row<Complex>(points.data, order_))
    {
        for (std::size_t k = 0; k < kSize; ++k) used_[k] = k % kMaxWindow < run_.window;
        used_[0] = !state.unused;
    }

    void run(const std::uint8_t* known, float* symbols, float* llrs, std::size_t bits, bool learn)
    {
        const float gain = float(state.gain);
        run_.read(front, stream);
        for (std::size_t t = 0; t < kRun; t += N) C::zero().store(run_.filtered + t);
        for (std::size_t k = 0; k < run_.planes; ++k)
            Run::filter(taps_ + k * kMaxWindow, run_.window, run_.plane(k), run_.filtered + 0);
        for (std::size_t t = 0; known && t < kRun; ++t)
            (wanted_ + 0).set(t, points_[known[t] % order_]);
        C excess = C::zero();
        for (std::size_t t = 0; t < kRun; t += N) {
            const C output = C::load(run_.filtered + t) * hn::Set(d, 1 / gain);
            const C wanted = known ? C::load(wanted_ + t) : nearest<false>(output, output);
            output.store(run_.filtered + t);
            wanted.store(wanted_ + t);
            (output - wanted).store(run_.errors + t);
            excess.add_correlation(output - wanted, wanted);
            const C scaled = output * hn::Set(d, float(state.scale));
            if constexpr (Complex)
                hn::StoreInterleaved2(scaled.re, scaled.im, d, symbols + 2 * t);
            else
                hn::StoreU(scaled.re, d, symbols + t);
            for (std::size_t bit = 0; bit < bits; ++bit)
                write_llrs(output, bits, bit, llrs + t * bits);
        }
        if (run_.is_fit_to_learn(levels, 1)) {
            if (run_.planes == 2) correlate(run_.errors + 0);
            run_.steer_by_errors(front, levels, taps_, 1 / gain, gradient_ + 0, kMaxWindow, learn);
            if (learn) {
                state.gain = std::max(gain * (1 + total(excess.re) / (16 * kRun)), 0.05f);
                if (state.rule == kLms)
                    least_mean_squares(gain);
                else if (state.rule == kRls)
                    recursive_least_squares();
                else
                    widen_margins();
            }
        }
        advance(front, kRun);
    }

private:
    // Visit each vector of taps, with the samples that it meets at the start of the run.
    template <class Visit>
    HWY_INLINE void each_vector(Visit visit)
    {
        for (std::size_t plane = 0; plane < run_.planes; ++plane)
            for (std::size_t k = 0; k < run_.window; k += N)
                visit(plane * kMaxWindow + k, run_.plane(plane) + k);
    }

    HWY_INLINE void correlate(Row<Complex> factors)
    {
        each_vector([&](std::size_t k, Row<Complex> in) HWY_ATTR {
            Run::correlate(factors, in, N, gradient_ + k);
            (C::load(gradient_ + k) * hn::LoadU(d, used_ + k)).store(gradient_ + k);
        });
    }

    // taps = (taps + rate gradient) scale
    HWY_INLINE void move(float rate, float scale)
    {
        each_vector([&](std::size_t k, Row<Complex>) HWY_ATTR {
            const C moved = C::load(taps_ + k) + C::load(gradient_ + k) * hn::Set(d, rate);
            (moved * hn::Set(d, scale)).store(taps_ + k);
        });
    }

    template <bool HasException>
    HWY_INLINE C nearest(C output, C except) const
    {
        V least = hn::Set(d, 1e30f);
        C best = C::zero();
        for (std::size_t label = 0; label < order_; ++label) {
            const C point = C::all(points_[label]);
            const V distance = (output - point).norm_plus(hn::Zero(d));
            auto is_nearer = hn::Lt(distance, least);
            if constexpr (HasException)
                is_nearer = hn::And(is_nearer,
                                    hn::Gt((except - point).norm_plus(hn::Zero(d)), hn::Zero(d)));
            least = hn::IfThenElse(is_nearer, distance, least);
            best = {hn::IfThenElse(is_nearer, point.re, best.re),
                    hn::IfThenElse(is_nearer, point.im, best.im)};
        }
        return best;
    }

    HWY_INLINE void write_llrs(C output, std::size_t bits, std::size_t bit, float* llrs) const
    {
        V zero = hn::Set(d, 1e30f), one = zero;
        for (std::size_t label = 0; label < order_; ++label) {
            V& least = label >> (bits - 1 - bit) & 1 ? one : zero;
            least = hn::Min(least, (output - C::all(points_[label])).norm_plus(hn::Zero(d)));
        }
        HWY_ALIGN float ratios[N];
        hn::Store(hn::Mul(hn::Sub(zero, one), hn::Set(d, float(kParts / (2 * levels.noise)))), d,
                  ratios);
        for (std::size_t t = 0; t < N; ++t)
            llrs[t * bits + bit] = std::clamp(ratios[t], -kMaxLlr, kMaxLlr);
    }

    HWY_INLINE void least_mean_squares(float gain)
    {
        for (std::size_t t = 0; t < kRun; t += N)
            (C::load(wanted_ + t) - C::load(run_.filtered + t) * hn::Set(d, gain))
                .store(factors_ + t);
        correlate(factors_ + 0);
        V energy = hn::Zero(d);
        each_vector([&](std::size_t k, Row<Complex>)
                        HWY_ATTR { energy = C::load(gradient_ + k).norm_plus(energy); });
        const float curvature = total(energy) / kRun / (Run::power(factors_ + 0) + 1e-20f);
        move(float(state.step / (1 + state.step * curvature)), 1);
    }

    // In double precision, with loops that the compiler vectorises.
    void recursive_least_squares()
    {
        const std::size_t size = run_.planes * run_.window;
        double *re = inverse.data, *im = re + Complex * size * size, trace = 0;
        for (std::size_t k = 0; k < size; ++k) trace += re[k * size + k];
        const double forgetting = 1 - state.step * (trace < 1e3), growth = 1 / forgetting;
        const auto place = [&](std::size_t k) {
            return k < run_.window ? k : k - run_.window + kMaxWindow;
        };
        for (std::size_t t = 0; t < kRun; ++t) {
            double x[kSize], y[kSize],
                energy = 0; // the parts of the inverse times the conjugate inputs
            std::fill_n(x, size, 0), std::fill_n(y, size, 0);
            Value inputs[kSize], error = (wanted_ + 0)[t];
            for (std::size_t k = 0; k < size; ++k) {
                inputs[k] =
                    used_[place(k)] * run_.plane(k >= run_.window)[t + place(k) % kMaxWindow];
                error -= taps_[place(k)] * inputs[k];
                for (std::size_t n = 0; n < size; ++n) {
                    const double a = re[k * size + n], b = Complex ? im[k * size + n] : 0;
                    x[n] += a * inputs[k].real() - b * inputs[k].imag();
                    if constexpr (Complex) y[n] -= a * inputs[k].imag() + b * inputs[k].real();
                }
            }
            for (std::size_t k = 0; k < size; ++k)
                energy += inputs[k].real() * x[k] - inputs[k].imag() * y[k];
            const double weight = 1 / (forgetting + energy);
            for (std::size_t k = 0; k < size; ++k) {
                const double a = weight * x[k], b = weight * y[k];
                for (std::size_t n = 0; n < size; ++n) {
                    re[k * size + n] = growth * (re[k * size + n] - a * x[n] - b * y[n]);
                    if constexpr (Complex)
                        im[k * size + n] = growth * (im[k * size + n] - b * x[n] + a * y[n]);
                }
                taps_.set(place(k), taps_[place(k)] + error * Value(float(a), float(b)));
            }
        }
        for (std::size_t k = 0; k < size; ++k) {
            for (std::size_t n = 0; n <= k; ++n) {
                const std::size_t low = k * size + n, high = n * size + k;
                re[low] = re[high] = (re[low] + re[high]) / 2;
                if constexpr (Complex) im[high] = -(im[low] = (im[low] - im[high]) / 2);
            }
        }
    }

    HWY_INLINE void widen_margins()
    {
        const float step = float(state.step), rho = float(state.rho);
        HWY_ALIGN float margins[kRun];
        for (std::size_t t = 0; t < kRun; t += N) {
            const C output = C::load(run_.filtered + t), wanted = C::load(wanted_ + t);
            const C gap = wanted - nearest<true>(output, wanted);
            const C normal = gap * hn::Div(hn::Set(d, 1), hn::Sqrt(gap.norm_plus(hn::Zero(d))));
            C margin = C::zero();
            margin.add_correlation(output - wanted + gap * hn::Set(d, 0.5f), normal);
            const V ratio = hn::Mul(margin.re, hn::Set(d, 1 / rho));
            hn::Store(hn::Abs(ratio), d, margins + t);
            V weight = hn::Set(d, 1);
            if (state.rule == kLber)
                weight = hn::Exp(
                    d, hn::Mul(hn::Min(hn::Mul(ratio, ratio), hn::Set(d, 80)), hn::Set(d, -0.5f)));
            else if (state.rule == kAmber)
                weight = hn::IfThenElseZero(hn::Lt(ratio, weight), weight);
            (normal * weight).store(factors_ + t);
        }
        if (state.rule == kDifference)
            count_tips(margins);
        else
            correlate(factors_ + 0);
        const float width = state.rule == kLber    ? 2.50662827f * rho
                            : state.rule == kAmber ? 1
                                                   : 2 * rho;
        move(step / width, float(1 / state.gain));
        state.gain = 1;
    }

    // How often moving each weight one way, less the other, would tip a decision.
    HWY_INLINE void count_tips(const float* margins)
    {
        each_vector([&](std::size_t k, Row<Complex> in) HWY_ATTR {
            C count = C::zero();
            for (std::size_t t = 0; t < kRun; ++t) {
                const auto tips = [&](V slope) HWY_ATTR {
                    const auto is_enough = hn::Gt(hn::Abs(slope), hn::Set(d, margins[t]));
                    return hn::IfThenElseZero(is_enough, hn::CopySign(hn::Set(d, 1), slope));
                };
                C slope = C::zero();
                slope.add_correlation(C::all((factors_ + 0)[t]), C::load(in + t));
                count = count + C{tips(slope.re), tips(slope.im)};
            }
            (count * hn::LoadU(d, used_ + k)).store(gradient_ + k);
        });
    }

    Run run_;
    const std::size_t order_;
    const Row<Complex> taps_;
    const Row<Complex, const float> points_;
    Buffer<Complex, kRun> wanted_, factors_;
    Buffer<Complex, kSize> gradient_{};
    float used_[kSize];
};

template <bool Complex>
void run_all(const LinearArrays& arrays, Span<const std::uint8_t> known, Span<float, 2> symbols,
             Span<float, 2> llrs, bool learn)
{
    Loop<Complex> loop(arrays);
    for (std::size_t first = 0; first < symbols.shape[0]; first += kRun)
        loop.run(known.size() ? known.data + first : nullptr, symbols.row(first), llrs.row(first),
                 llrs.shape[1], learn);
}

} // namespace lerbf::HWY_NAMESPACE::linear

namespace lerbf::HWY_NAMESPACE {

void linear_runs(const LinearArrays& arrays, Span<const std::uint8_t> known, Span<float, 2> symbols,
                 Span<float, 2> llrs, bool learn)
{
    const auto run = arrays.stream.parts() == 2 ? linear::run_all<true> : linear::run_all<false>;
    run(arrays, known, symbols, llrs, learn);
}

} // namespace lerbf::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lerbf {

HWY_EXPORT(linear_runs);

void equalize_linear(Record<FrontEnd> front, Span<const float, 2> bank,
                     Span<const float, 2> samples, std::int64_t origin, Record<Levels> levels,
                     Record<Linear> state, Span<float, 3> weights, Span<double, 3> inverse,
                     Span<const float, 2> points, Span<const std::uint8_t> known,
                     Span<float, 2> symbols, Span<float, 2> llrs, bool learn)
{
    const std::size_t parts = samples.shape[1], planes = weights.shape[1], window = state->window;
    const std::size_t size = state->rule == 1 ? planes * window : 0, count = symbols.shape[0];
    require(parts - 1 < 2 && planes - 1 < 2 && window - 1 < kMaxWindow,
            "the filter is out of range");
    require(weights.has_shape({parts, planes, kMaxWindow}) &&
                inverse.has_shape({parts, size, size}) && points.shape[0] == parts &&
                points.shape[1] - 1 < kMaxOrder,
            "the state's arrays do not match its sizes");
    require(count % kRun == 0 && symbols.shape[1] == parts && llrs.shape[0] == count &&
                llrs.shape[1] <= 6 && (known.size() == 0 || known.size() == count),
            "the outputs must hold whole runs");
    const LinearArrays arrays{
        *front.data, {bank, samples, origin}, *levels.data, *state.data, weights, inverse, points};
    HWY_DYNAMIC_DISPATCH(linear_runs)(arrays, known, symbols, llrs, learn);
}

} // namespace lerbf
#endif
