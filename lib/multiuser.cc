// Twin of python/lerbf/kernels/multiuser.py.
#include "lerbf/multiuser.h"

#include <optional>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "multiuser.cc"
#include <hwy/foreach_target.h>

#include "cancellation-inl.h"
#include "front_end-inl.h"
#include "joint_search-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lerbf::HWY_NAMESPACE {
namespace multiuser {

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
std::pair<float, Value> moments(const Cell<Complex>& cell, Row<Complex> rows)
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
void write_llrs(const Cell<Complex>& cell, size_t user, size_t bits, float* out)
{
    const V limit = hn::Set(d, 100), guess = hn::Set(d, std::log(float(cell.order)));
    for (size_t bit = 0; bit < bits; ++bit) {
        alignas(64) float ratios[kRun];
        for (size_t slot = 0; slot < kRun; slot += N) {
            const V silent = hn::Add(hn::Load(d, cell.costs(user, cell.order) + slot), guess);
            V least[2] = {silent, silent};
            for (size_t n = 0; n < cell.order; ++n) {
                V& best = least[n >> (bits - 1 - bit) & 1];
                best = hn::Min(best, hn::Load(d, cell.costs(user, n) + slot));
            }
            hn::Store(hn::Clamp(hn::Sub(least[0], least[1]), hn::Neg(limit), limit), d,
                      ratios + slot);
        }
        for (size_t slot = 0; slot < kRun; ++slot)
            out[slot * cell.count * bits + bit] = ratios[slot];
    }
}

template <bool Complex>
class Tracking {
public:
    explicit Tracking(Cell<Complex>& cell)
        : cell(cell), steps(cell.count * cell.places.size()), gains(cell.count)
    {
    }

    void run(FrontEnd& front, bool learn)
    {
        const auto [power, dc] = moments(cell, cell.residual);
        float noise = power, sent = 0, phase = 0;
        for (size_t user = 0; user < cell.count; ++user) {
            const auto& own = cell.estimates[user];
            CellUser& state = cell.users[user];
            state.absent = std::clamp(run_total(own.silent) / kRun, 1e-5f, 0.95f);
            state.doubt += (1 - run_total(own.best) / kRun - state.doubt) / 64;
            noise += own.energy * run_total(own.variances) / (cell.chips * kRun);
            sent += is_sending(user) ? own.energy : 0;
        }
        CellTracker& tracker = cell.tracker;
        const bool is_fit = sent > 0 &&
                            noise < 6 * cell.noise + 0.02 * tracker.spacing * tracker.spacing &&
                            !explains_little(cell, power, sent);
        tracker.held += (!is_fit - tracker.held) / 32;
        if (sent > 0)
            tracker.noise +=
                (std::min(std::max(noise, 1e-6f), 4 * cell.noise) - tracker.noise) / 16;
        if (!is_fit) return;
        for (size_t user = 0; user < cell.count; ++user)
            if (is_sending(user))
                phase += measure(user).imag() * cell.estimates[user].energy / sent;
        steer(front, phase, 0, learn ? dc : Value());
        for (size_t user = 0; learn && user < cell.count; ++user)
            if (is_sending(user)) update(user, phase);
    }

private:
    bool is_sending(size_t user) const
    {
        return cell.users[user].absent < 0.25f && cell.users[user].last > cell.users[user].first;
    }

    Value measure(size_t user)
    {
        auto& own = cell.estimates[user];
        const auto taps = cell.signature(user), means = own.means + 0;
        const float variance = run_total(own.variances);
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
        const Value gain =
            1.0f + error * (0.6f / std::max(std::sqrt(std::norm(error)) / 0.25f, 1.0f));
        const float rate = state.step;
        float agreement = 0, size = 1e-20f;
        for (int tap = state.first; tap < state.last; ++tap) {
            const Value step = steps[user * cell.places.size() + tap] - gains[user] * taps[tap];
            agreement += (std::conj(trend[tap]) * step).real(), size += std::norm(step);
            taps.set(tap, gain * taps[tap] + rate * step);
            trend.set(tap, (1 - rate) * trend[tap] + step);
        }
        const float grown = rate * (1 + std::clamp(2 * rate * agreement / size, -0.3f, 0.3f));
        state.step = std::clamp(grown, 1.0f / 256, std::min(0.4f, 12.0f / cell.count));
    }

    Cell<Complex>& cell;
    std::vector<Value> steps, gains;
};

template <bool Complex, size_t Order>
void detect(const CellJob& job)
{
    Cell<Complex> cell(*job.tracker.data, job.users, job.signatures, job.past, job.points);
    Cancellation<Complex> cancellation(cell);
    Tracking<Complex> tracking(cell);
    std::optional<JointSearch<Complex, Order>> search;
    if (cell.tracker.memory) search.emplace(cell);
    const size_t bits = job.llrs.shape[2];
    for (size_t first = 0; first < job.symbols.shape[0]; first += kRun) {
        front_end::condition(*job.front.data, job.stream, kSlots + kLags - 1,
                             {cell.received.re, cell.chips, kStride});
        cell.restart();
        bool is_joint = search.has_value();
        for (size_t user = 0; user < cell.count; ++user)
            is_joint &= cell.users[user].absent < 0.05f;
        if (is_joint) search->run();
        if (!is_joint || may_have_fallen_silent(cell)) {
            if (is_joint) cell.restart();
            cancellation.run();
        }
        for (size_t user = 0; user < cell.count; ++user) {
            const size_t column = cell.users[user].column;
            const auto means = cell.estimates[user].means + 0;
            const auto out = row<Complex>(job.symbols.row(first) + column * cell.kParts, 1);
            const float scale = cell.tracker.scale;
            for (size_t slot = 0; slot < kRun; ++slot)
                out.set(slot * cell.count * cell.kParts, means[slot] * scale);
            for (size_t k = 0; k < kLags - 1; ++k)
                cell.earlier(user).set(k, means[kRun + 1 - kLags + k]);
            if (bits) write_llrs(cell, user, bits, job.llrs.row(first) + column * bits);
        }
        tracking.run(*job.front.data, job.learn);
        advance(*job.front.data, kRun);
    }
}

} // namespace multiuser

void DetectUsers(const CellJob& job)
{
    using multiuser::detect;
    if (job.points.shape[0] == 2)
        return job.points.shape[1] == 2 ? detect<true, 2>(job) : detect<true, 4>(job);
    return job.points.shape[1] == 2 ? detect<false, 2>(job) : detect<false, 4>(job);
}

} // namespace lerbf::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lerbf {

HWY_EXPORT(DetectUsers);

void detect_users(Record<FrontEnd> front, Span<const float, 2> samples, std::int64_t origin,
                  Record<CellTracker> tracker, Span<CellUser> users, Span<float, 4> signatures,
                  Span<float, 3> past, Span<const float, 2> points, Span<float, 3> symbols,
                  Span<float, 3> llrs, bool learn)
{
    using Shape = std::array<std::size_t, 3>;
    const std::size_t parts = samples.shape[1], count = users.size(), order = points.shape[1];
    const std::size_t length = symbols.shape[0], taps = kLags * std::size_t(front->sps);
    require(parts == 1 || parts == 2, "samples must have one or two parts");
    require(count >= 1 && count <= 64 && front->sps >= 1 && front->sps <= 256,
            "too many users or chips");
    require(points.shape[0] == parts && order >= 2 && order <= 64, "points have the wrong shape");
    require(signatures.shape == std::array<std::size_t, 4>{2, parts, count, taps},
            "signatures have the wrong shape");
    require(past.shape == Shape{parts, count, kLags - 1}, "past has the wrong shape");
    require(symbols.shape == Shape{length, count, parts} && length % kRun == 0,
            "symbols must be whole runs of all users");
    require(llrs.shape == Shape{length, count, llrs.shape[2]} && llrs.shape[2] <= 6,
            "llrs have the wrong shape");
    for (std::size_t user = 0; user < count; ++user)
        require(std::size_t(users[user].column) < count && users[user].first >= 0 &&
                    users[user].first <= users[user].last && std::size_t(users[user].last) <= taps,
                "a user's column or span is out of range");
    if (const std::size_t memory = tracker->memory) {
        require((order == 2 || order == 4) && memory <= 10, "the joint search is too large");
        const std::size_t states = std::size_t(1) << memory * (order / 2);
        require(states >= kMinGroups * order && count * order * states <= kMaxJointBranches,
                "the joint search has too few states or too many");
    }
    HWY_DYNAMIC_DISPATCH(DetectUsers)
    (CellJob{front,
             {{}, samples, origin},
             tracker,
             users,
             signatures,
             past,
             points,
             symbols,
             llrs,
             learn});
}

} // namespace lerbf
#endif
