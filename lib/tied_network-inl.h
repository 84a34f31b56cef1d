// The RBF network whose centers are tied to the channel: twin of `search`.
// Vectors run across states. Included once for each instruction set.
#if defined(LERBF_TIED_NETWORK_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef LERBF_TIED_NETWORK_INL_H
#undef LERBF_TIED_NETWORK_INL_H
#else
#define LERBF_TIED_NETWORK_INL_H
#endif

#include "trellis-inl.h"

#include <hwy/contrib/math/math-inl.h>

HWY_BEFORE_NAMESPACE();
namespace lerbf::HWY_NAMESPACE::trellis {

template <bool Complex>
class TiedNetwork {
    using C = Vector<Complex>;

public:
    explicit TiedNetwork(Trellis<Complex>& model) : model_(model) {}

    // Fill path[0, kRun + memory) and means[0, kRun).
    HWY_INLINE void search(Row<Complex> run, float* costs, Word& older, float step, float rho,
                           Row<Complex, const float> labels, Value* means, std::uint8_t* path)
    {
        model_.with_sizes([&](auto sizes) HWY_ATTR {
            extend(sizes, run, costs, older, step, rho, labels, means, path);
        });
        const std::size_t state = place_of_least(costs, states);
        for (std::size_t age = 0; age < memory; ++age)
            path[kRun + memory - 1 - age] = state >> age * bits & (order - 1);
    }

private:
    template <class Sizes>
    HWY_NOINLINE void extend(Sizes sizes, Row<Complex> run, float* costs, Word& decisions,
                             float step, float rho, Row<Complex, const float> labels, Value* means,
                             std::uint8_t* path)
    {
        const std::size_t bits = sizes.bits, states = sizes.states, order = 1 << bits,
                          vectors = states / N;
        const float *bias = model_.biases, *precision = model_.precisions;
        const auto digit_mask = hn::Set(di, int(order - 1));
        const V doubt = hn::Set(d, std::max(12.0f, 3 * rho) / model_.nats);
        Word older = decisions;
        Value left[kRun];
        // Taking the least cost off only after the shuffles keeps it out of their way.
        V before[Sizes::kVectors], least = hn::Zero(d);
        for (std::size_t v = 0; v < vectors; ++v) before[v] = hn::LoadU(d, costs + v * N);
        for (std::size_t t = 0; t < kRun; ++t) {
            left[t] = model_.groups ? run[t] - model_.tail(older) : run[t];
            if (model_.has_echo())
                left[t] -= model_.echo(t, older >> (model_.reach - memory - 1) * bits);
            const C sample = C::all(left[t]);
            // Costs are not negative, so they order as integers, and their lowest bits can carry
            // the symbol through the search for the least.
            auto best = hn::Set(di, INT32_MAX);
            const std::uint64_t digits = model_.plausible(sizes, before);
            for_each_digit(sizes, digits, [&](std::size_t oldest) HWY_ATTR {
                auto own = hn::Set(di, INT32_MAX);
                for (std::size_t v = 0; v < vectors; ++v) {
                    const std::size_t branch = oldest * states + v * N;
                    const auto pick = hn::IndicesFromVec(d, predecessors(branch, bits));
                    const V so_far =
                        hn::Sub(hn::TableLookupLanes(before[(branch >> bits) / N], pick), least);
                    const V distance =
                        (sample - C::load(model_.centers + branch)).norm_plus(hn::Zero(d));
                    const V cost = hn::Add(hn::MulAdd(distance, hn::LoadU(d, precision + branch),
                                                      hn::LoadU(d, bias + branch)),
                                           so_far);
                    hn::Store(cost, d, totals_ + branch);
                    own = v ? hn::Min(own, hn::BitCast(di, cost)) : hn::BitCast(di, cost);
                }
                own = hn::Or(hn::AndNot(digit_mask, own), hn::Set(di, int(oldest)));
                best = sizes.kIsSmall && oldest == 0 ? own : hn::Min(best, own);
            });
            best = hn::MinOfLanes(di, best);
            least = hn::BitCast(d, hn::AndNot(digit_mask, best));
            const std::size_t decision = hn::GetLane(best) & (order - 1);
            for (std::size_t v = 0; v < vectors; ++v)
                before[v] = hn::Load(d, totals_ + decision * states + v * N);

            V rival = hn::Set(d, kFar);
            for_each_digit(sizes, digits, [&](std::size_t oldest) HWY_ATTR {
                const auto is_decided = hn::Eq(hn::And(best, digit_mask), hn::Set(di, int(oldest)));
                const V penalty =
                    hn::IfThenElseZero(hn::RebindMask(d, is_decided), hn::Set(d, kFar));
                for (std::size_t v = 0; v < vectors; ++v)
                    rival = hn::Min(
                        rival, hn::Add(hn::Load(d, totals_ + oldest * states + v * N), penalty));
            });
            means[t] = labels[decision];
            if (!hn::AllFalse(d, hn::Lt(rival, hn::Add(least, doubt)))) {
                means[t] = posterior_mean(sizes, digits, least, labels);
                const float margin =
                    model_.nats * hn::GetLane(hn::Sub(hn::MinOfLanes(d, rival), least));
                if (step != 0 && margin < 3 * rho) {
                    const float kernel =
                        std::exp(-0.5f * margin * margin / (rho * rho)) / (2.50662827f * rho);
                    widen_margin(digits, decision, older, left, t, step * kernel);
                }
            }
            older = older << bits | Word(decision);
            path[t] = std::uint8_t(decision);
        }
        for (std::size_t v = 0; v < vectors; ++v)
            hn::StoreU(hn::Sub(before[v], least), d, costs + v * N);
        decisions = older;
    }

    template <class Sizes>
    HWY_INLINE Value posterior_mean(Sizes sizes, std::uint64_t digits, V least,
                                    Row<Complex, const float> labels) const
    {
        V mass = hn::Zero(d);
        C moment = C::zero();
        for_each_digit(sizes, digits, [&](std::size_t oldest) HWY_ATTR {
            for (std::size_t n = 0; n < sizes.states; n += N) {
                const V cost = hn::Load(d, totals_ + oldest * sizes.states + n);
                const V behind = hn::Mul(hn::Sub(least, cost), hn::Set(d, model_.nats));
                if (!sizes.kIsSmall && hn::AllTrue(d, hn::Lt(behind, hn::Set(d, -12)))) continue;
                const V score = hn::Exp(d, hn::Max(behind, hn::Set(d, -50)));
                mass = hn::Add(mass, score);
                moment = moment + C::all(labels[oldest]) * score;
            }
        });
        return moment.sum() / total(mass);
    }

    // The LER step on the best center and its best rival.
    void widen_margin(std::uint64_t digits, std::size_t decision, Word older, const Value* left,
                      std::size_t t, float pull)
    {
        std::size_t best = 0, rival = branches;
        for_each_digit(AnySizes{bits, states}, digits, [&](std::size_t oldest) HWY_ATTR {
            const std::size_t center =
                oldest * states + place_of_least(totals_ + oldest * states, states);
            if (oldest == decision)
                best = center;
            else if (rival == branches || totals_[center] < totals_[rival])
                rival = center;
        });
        for (const std::size_t center : {best, rival}) {
            const std::uint64_t word = std::uint64_t(older) * branches + center;
            for (std::size_t age = 0; age <= std::min(memory, t); ++age) {
                const std::size_t branch = word >> age * bits & (branches - 1);
                const Value error = left[t - age] - (model_.centers + 0)[branch];
                model_.offsets.set(branch, model_.offsets[branch] + pull * error);
                model_.biases[branch] = std::max(model_.biases[branch] - pull / model_.nats, 0.0f);
                const float widening =
                    0.25f * pull * std::min(model_.nats * std::norm(error), 8.0f);
                model_.precisions[branch] =
                    std::clamp(model_.precisions[branch] * (1 - widening), 0.25f, 4.0f);
            }
            pull = -pull;
        }
    }

    Trellis<Complex>& model_;
    const std::size_t bits = model_.bits, memory = model_.memory, order = model_.order;
    const std::size_t states = model_.states, branches = model_.branches;
    alignas(64) float totals_[kMaxBranches];
};

} // namespace lerbf::HWY_NAMESPACE::trellis
HWY_AFTER_NAMESPACE();

#endif
