// Twin of lerbf/kernels/linear.py, with vectors across taps and across points.
#include <cstring>
#include <vector>

#include "lerbf/equalizers.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "linear.cc"
#include <hwy/foreach_target.h>

#include "tracking-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lerbf::HWY_NAMESPACE::linear {

using namespace tracking;

enum Rule { kLms, kRls, kLber, kAmber, kDifference };

template <bool Complex>
class Loop : LinearArrays {
    using C = Vector<Complex>;
    static constexpr std::size_t kParts = 1 + Complex, kSize = 2 * kMaxWindow;

public:
    explicit Loop(const LinearArrays& arrays)
        : LinearArrays(arrays), run_(weights.shape[1], state.window), order_(points.shape[1]),
          stored_(row<Complex>(weights.data, run_.planes * kMaxWindow)), trial_(inverse.size())
    {
        for (std::size_t k = 0; k < kSize; ++k) used_[k] = k % kMaxWindow < run_.window;
        used_[0] = !state.unused;
        for (std::size_t k = 0; k < kMaxOrder; ++k)
            (points_ + 0).set(k, k < order_ ? row<Complex>(points.data, order_)[k] : 1e9f);
    }

    void run(const std::uint8_t* known, float* symbols, float* llrs, std::size_t bits, bool learn)
    {
        run_.read(front, stream);
        each_vector([&](std::size_t k, Row<Complex>)
                        HWY_ATTR { C::load(stored_ + k).store(taps_ + k); });
        std::copy_n(inverse.data, trial_.size(), trial_.data());
        const float gain = float(state.gain), unbias = 1 / gain;
        float excess = 0;
        for (std::size_t t = 0; t < kRun; ++t) {
            C sum = C::zero();
            each_vector([&](std::size_t k, Row<Complex> in)
                            HWY_ATTR { sum.add_product(C::load(taps_ + k), C::load(in + t)); });
            const Value output = sum.sum() * unbias, scaled = output * float(state.scale);
            const std::size_t decision = nearest(output, kMaxOrder);
            const std::size_t label = known ? known[t] % order_ : decision;
            const Value wanted = (points_ + 0)[label];
            (run_.filtered + 0).set(t, output);
            (run_.errors + 0).set(t, output - wanted);
            excess += ((output - wanted) * std::conj(wanted)).real();
            std::memcpy(symbols + t * kParts, &scaled, kParts * sizeof(float));
            if (bits) write_llrs(output, bits, llrs + t * bits);
            if (!learn) continue;
            if (state.rule == kLms)
                least_mean_squares(t, wanted - gain * output);
            else if (state.rule == kRls)
                recursive_least_squares(t, wanted - gain * output);
            else
                least_errors(t, output, wanted, (points_ + 0)[nearest(output, label)]);
        }
        if (run_.is_fit_to_learn(levels, 1)) {
            Buffer<Complex, kSize> gradient{};
            for (std::size_t k = 0; run_.planes == 2 && k < 2; ++k)
                run_.correlate(run_.plane(k), run_.window, gradient + k * kMaxWindow);
            if (state.unused) (gradient + 0).set(0, 0);
            run_.steer_by_errors(front, levels, taps_ + 0, unbias, gradient + 0, kMaxWindow, learn);
            if (learn) keep(std::max(gain * (1 + excess / (16 * kRun)), 0.05f));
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

    HWY_INLINE C inputs(std::size_t k, Row<Complex> in) const
    {
        return C::load(in) * hn::LoadU(d, used_ + k);
    }

    // The label rides in the lowest bits of the distance.
    HWY_INLINE std::size_t nearest(Value output, std::size_t except)
    {
        const hn::RebindToSigned<D> di;
        auto best = hn::Set(di, INT32_MAX);
        for (std::size_t k = 0; k < order_; k += N) {
            const V distance = (C::all(output) - C::load(points_ + k)).norm_plus(hn::Zero(d));
            const auto labels = hn::Iota(di, int(k));
            const auto keys =
                hn::Or(hn::AndNot(hn::Set(di, kMaxOrder - 1), hn::BitCast(di, distance)), labels);
            best =
                hn::IfThenElse(hn::Eq(labels, hn::Set(di, int(except))), best, hn::Min(best, keys));
        }
        return hn::GetLane(hn::MinOfLanes(di, best)) & (kMaxOrder - 1);
    }

    HWY_INLINE void write_llrs(Value output, std::size_t bits, float* llrs)
    {
        float least[2][6];
        std::fill_n(least[0], 6, 1e30f), std::fill_n(least[1], 6, 1e30f);
        for (std::size_t label = 0; label < order_; ++label) {
            const float distance = std::norm(output - (points_ + 0)[label]);
            for (std::size_t bit = 0; bit < bits; ++bit) {
                float& best = least[label >> (bits - 1 - bit) & 1][bit];
                best = std::min(best, distance);
            }
        }
        const float nats = float(kParts / (2 * levels.noise));
        for (std::size_t bit = 0; bit < bits; ++bit)
            llrs[bit] = std::clamp(nats * (least[0][bit] - least[1][bit]), -kMaxLlr, kMaxLlr);
    }

    HWY_INLINE void add_conjugate_inputs(std::size_t t, Value factor)
    {
        each_vector([&](std::size_t k, Row<Complex> in) HWY_ATTR {
            C taps = C::load(taps_ + k);
            taps.add_correlation(C::all(factor), inputs(k, in + t));
            taps.store(taps_ + k);
        });
    }

    HWY_INLINE void least_mean_squares(std::size_t t, Value error)
    {
        V energy = hn::Zero(d);
        each_vector([&](std::size_t k, Row<Complex> in)
                        HWY_ATTR { energy = inputs(k, in + t).norm_plus(energy); });
        add_conjugate_inputs(t, std::min(float(state.step), 1 / (total(energy) + 1e-9f)) * error);
    }

    // In double precision. `keep` makes the inverse Hermitian again after each run.
    HWY_INLINE void recursive_least_squares(std::size_t t, Value error)
    {
        const std::size_t size = run_.planes * run_.window;
        double *re = trial_.data(), *im = re + Complex * size * size, trace = 0;
        double towards_re[kSize] = {}, towards_im[kSize] = {}, energy = 0;
        std::complex<double> in[kSize];
        for (std::size_t plane = 0, k = 0; plane < run_.planes; ++plane)
            for (std::size_t tap = 0; tap < run_.window; ++tap)
                in[k++] = run_.plane(plane)[t + tap];
        in[0] *= used_[0];
        for (std::size_t k = 0; k < size; ++k) {
            trace += re[k * size + k];
            for (std::size_t n = 0; n < size; ++n) {
                const double a = re[k * size + n], b = Complex ? im[k * size + n] : 0;
                towards_re[n] += a * in[k].real() - b * in[k].imag();
                if constexpr (Complex) towards_im[n] -= a * in[k].imag() + b * in[k].real();
            }
        }
        for (std::size_t k = 0; k < size; ++k)
            energy += in[k].real() * towards_re[k] - in[k].imag() * towards_im[k];
        const double forgetting = 1 - state.step * (trace < 1e3), growth = 1 / forgetting;
        const double weight = 1 / (forgetting + energy);
        for (std::size_t k = 0; k < size; ++k) {
            for (std::size_t n = 0; n < size; ++n) {
                re[k * size + n] =
                    growth * (re[k * size + n] - weight * (towards_re[k] * towards_re[n] +
                                                           towards_im[k] * towards_im[n]));
                if constexpr (Complex)
                    im[k * size + n] =
                        growth * (im[k * size + n] - weight * (towards_im[k] * towards_re[n] -
                                                               towards_re[k] * towards_im[n]));
            }
            const std::size_t tap = k < run_.window ? k : k - run_.window + kMaxWindow;
            (taps_ + 0).set(tap, (taps_ + 0)[tap] + error * Value(float(weight * towards_re[k]),
                                                                  float(weight * towards_im[k])));
        }
    }

    HWY_INLINE void least_errors(std::size_t t, Value output, Value wanted, Value rival)
    {
        const float step = float(state.step), rho = float(state.rho);
        const Value normal = (wanted - rival) / std::sqrt(std::norm(wanted - rival));
        const float margin = ((output - (wanted + rival) / 2.0f) * std::conj(normal)).real();
        if (state.rule == kLber) {
            const float ratio = margin / rho;
            if (ratio < 6)
                add_conjugate_inputs(t, step * std::exp(-0.5f * ratio * ratio) /
                                            (2.50662827f * rho) * normal);
        } else if (state.rule == kAmber) {
            if (margin < rho) add_conjugate_inputs(t, step * normal);
        } else {
            const V reach = hn::Set(d, std::abs(margin) / rho), size = hn::Set(d, step / (2 * rho));
            const auto move = [&](V slope) HWY_ATTR {
                return hn::IfThenElseZero(hn::Gt(hn::Abs(slope), reach), hn::CopySign(size, slope));
            };
            each_vector([&](std::size_t k, Row<Complex> in) HWY_ATTR {
                C slope = C::zero();
                slope.add_correlation(C::all(normal), inputs(k, in + t));
                (C::load(taps_ + k) + C{move(slope.re), move(slope.im)}).store(taps_ + k);
            });
        }
    }

    // Make what this run has learned last.
    HWY_INLINE void keep(float gain)
    {
        const bool is_scale_free = state.rule >= kLber;
        const V factor = hn::Set(d, is_scale_free ? 1 / gain : 1);
        state.gain = is_scale_free ? 1 : gain;
        each_vector([&](std::size_t k, Row<Complex>)
                        HWY_ATTR { (C::load(taps_ + k) * factor).store(stored_ + k); });
        const std::size_t size = inverse.shape[1];
        for (std::size_t part = 0; part < kParts; ++part) {
            const double *trial = trial_.data() + part * size * size, mirror = part ? -1 : 1;
            for (std::size_t k = 0; k < size; ++k)
                for (std::size_t n = 0; n < size; ++n)
                    inverse.row(part)[k * size + n] =
                        (trial[k * size + n] + mirror * trial[n * size + k]) / 2;
        }
    }

    Run<Complex> run_;
    const std::size_t order_;
    const Row<Complex> stored_;
    std::vector<double> trial_;
    Buffer<Complex, kSize> taps_{};
    Buffer<Complex, kMaxOrder> points_;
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
