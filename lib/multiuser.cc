// Twin of python/lerbf/kernels/multiuser.py.
#include "lerbf/multiuser.h"

#include <optional>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "multiuser.cc"
#include <hwy/foreach_target.h>

#include "cancellation-inl.h"
#include "cell_tracking-inl.h"
#include "front_end-inl.h"
#include "joint_search-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lerbf::HWY_NAMESPACE {
namespace multiuser {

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
