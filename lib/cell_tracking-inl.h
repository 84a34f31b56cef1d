// Twin of the tracking in lerbf/kernels/multiuser.py. Included once an instruction set.
#if defined(LERBF_CELL_TRACKING_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef LERBF_CELL_TRACKING_INL_H
#undef LERBF_CELL_TRACKING_INL_H
#else
#define LERBF_CELL_TRACKING_INL_H
#endif

#include "cell-inl.h"
#include "tracker-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lerbf::HWY_NAMESPACE::multiuser {

constexpr float kPresence = 0.1f, kAbsence = 0.7f, kPhaseWariness = 4;

HWY_INLINE float run_total(const float* values)
{
    V sum = hn::Zero(d);
    for (size_t slot = 0; slot < kRun; slot += N) sum = hn::Add(sum, hn::Load(d, values + slot));
    return total(sum);
}

// The sum over the run of a conj(b).
template <bool Complex>
HWY_INLINE Value run_product(Row<Complex> a, Row<Complex> b)
{
    auto sum = Vector<Complex>::zero();
    for (size_t slot = 0; slot < kRun; slot += N)
        sum.add_correlation(Vector<Complex>::load(a + slot), Vector<Complex>::load(b + slot));
    return sum.sum();
}

// The mean power and the mean of rows of chips, over the run.
template <bool Complex>
std::pair<float, std::complex<double>> moments(const Cell<Complex>& cell, Row<Complex> rows)
{
    V power = hn::Zero(d);
    auto sum = Vector<Complex>::zero();
    for (size_t chip = 0; chip < cell.chips; ++chip)
        for (size_t slot = 0; slot < kRun; slot += N) {
            const auto left = Vector<Complex>::load(rows + (chip * kStride + slot));
            power = left.norm_plus(power), sum = sum + left;
        }
    const float count = cell.chips * kRun;
    return {total(power) / count, sum.sum() / count};
}

template <bool Complex>
bool explains_little(const Cell<Complex>& cell, float residual_power, float energy)
{
    return (moments(cell, cell.received).first - residual_power) * cell.chips < 0.15f * energy;
}

template <bool Complex>
bool may_have_fallen_silent(Cell<Complex>& cell)
{
    typename Cell<Complex>::Slots estimate;
    float energy = 0;
    for (size_t user = 0; user < cell.count; ++user) {
        energy += cell.estimates[user].energy;
        const auto means = cell.estimates[user].means + 0;
        cell.estimate(user, estimate);
        if (run_product(estimate + 0, means).real() < 0.6f * run_product(means, means).real())
            return true;
    }
    const float power = moments(cell, cell.residual).first;
    return power > 3 * cell.noise + 1e-3f || explains_little(cell, power, energy);
}

template <bool Complex>
class Tracking {
public:
    explicit Tracking(Cell<Complex>& cell)
        : cell(cell), steps(cell.count * cell.places.size()), gains(cell.count)
    {
    }

    void run(Tuner& tuner, Tracker& tracker, Lock& lock, bool learn)
    {
        const auto [power, dc] = moments(cell, cell.residual);
        float noise = power, least = power, sent = 0, phase = 0, present = 0, information = 0;
        for (size_t user = 0; user < cell.count; ++user) {
            const auto& own = cell.estimates[user];
            CellUser& state = cell.users[user];
            state.absent = std::clamp(run_total(own.silent) / kRun, 1e-5f, 0.95f);
            state.doubt += (1 - run_total(own.best) / kRun - state.doubt) / 64;
            noise += own.energy * uncertainty(user) / (cell.chips * kRun);
            least -= own.energy * run_total(own.variances) / (cell.chips * kRun);
            if (!is_sending(user)) continue;
            sent += own.energy, present += 1 - state.absent;
            information +=
                2 * kRun * own.energy / (cell.noise * (1 + kPhaseWariness * state.doubt));
        }
        const float gained =
            std::log((moments(cell, cell.received).first + 1e-12f) / (power + 1e-12f));
        HWY_ALIGN float evidence[kRun];
        std::fill_n(evidence, kRun,
                    cell.kNats * cell.chips * gained - present * std::log(float(cell.order)) -
                        (sent > 0 ? kPresence : kAbsence));
        const bool is_fit =
            lock.is_credible(tracking::judge(lock, tracker, tuner.symbol, evidence)) && sent > 0 &&
            noise < 6 * cell.noise + 0.02 * cell.state.spacing * cell.state.spacing &&
            !explains_little(cell, power, sent);
        const float seen = std::min({std::max(cell.noise, least), noise, 4 * cell.noise});
        if (sent > 0 && !lock.on_trial)
            cell.state.noise += (std::max(seen, 1e-6f) - cell.state.noise) / 16;
        for (size_t user = 0; is_fit && user < cell.count; ++user)
            if (is_sending(user))
                phase += measure(user).imag() * cell.estimates[user].energy / sent;
        if (Complex)
            tracking::observe(tracker, tracker.phase, phase,
                              is_fit ? 1 / information : kUnmeasured);
        if (!(is_fit && learn && !lock.on_trial)) return;
        tracking::correct_dc(tuner, cell.state.dc_runs, Value(dc));
        for (size_t user = 0; user < cell.count; ++user)
            if (is_sending(user)) update(user, phase);
    }

private:
    bool is_sending(size_t user) const
    {
        return cell.users[user].absent < 0.25f && cell.users[user].last > cell.users[user].first;
    }

    float uncertainty(size_t user) const
    {
        const float load = cell.count * cell.users[user].exposure;
        return run_total(cell.estimates[user].variances) / (1 + 2 * load);
    }

    Value measure(size_t user)
    {
        auto& own = cell.estimates[user];
        const auto taps = cell.signature(user), means = own.means + 0;
        const float variance = uncertainty(user);
        const float scale = 1 / std::max(run_product(means, means).real() + variance, kRun / 2.0f);
        Value* const step = &steps[user * cell.places.size()];
        Value along = 0;
        for (int tap = cell.users[user].first; tap < cell.users[user].last; ++tap) {
            step[tap] = scale * (run_product(cell.residual + cell.places[tap], means) -
                                 variance * taps[tap]);
            along += std::conj(taps[tap]) * step[tap];
        }
        return gains[user] = along / own.energy;
    }

    void update(size_t user, float phase)
    {
        CellUser& state = cell.users[user];
        const auto taps = cell.signature(user), trend = cell.signature(user, 1);
        const Value error = gains[user] - Value(0, phase);
        const float gain_step = 0.6f / (1 + 10 * state.doubt), pace = 1 / (1 + 60 * state.doubt);
        const Value gain =
            1.0f + error * (gain_step / std::max(std::sqrt(std::norm(error)) / 0.25f, 1.0f));
        const float rate = state.step;
        float agreement = 0, size = 1e-20f;
        for (int tap = state.first; tap < state.last; ++tap) {
            const Value step = steps[user * cell.places.size() + tap] - gains[user] * taps[tap];
            agreement += (std::conj(trend[tap]) * step).real(), size += std::norm(step);
            taps.set(tap, gain * taps[tap] + pace * rate * step);
            trend.set(tap, (1 - rate) * trend[tap] + step);
        }
        const float grown = rate * (1 + std::clamp(2 * rate * agreement / size, -0.3f, 0.3f));
        state.step = std::clamp(grown, 1.0f / 256, std::min(0.4f, 12.0f / cell.count));
    }

    Cell<Complex>& cell;
    std::vector<Value> steps, gains;
};

} // namespace lerbf::HWY_NAMESPACE::multiuser
HWY_AFTER_NAMESPACE();

#endif
