// Twin of lerbf/kernels/trellis.py, with vectors across states. Included once an instruction set.
#if defined(LERBF_TRELLIS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef LERBF_TRELLIS_INL_H
#undef LERBF_TRELLIS_INL_H
#else
#define LERBF_TRELLIS_INL_H
#endif

#include <hwy/highway.h>

#include <cstring>
#include <hwy/contrib/math/math-inl.h>

#include "lerbf/equalizers.h"
#include "planar-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lerbf::HWY_NAMESPACE::trellis {

using namespace planar;
using Word = std::uint32_t;
constexpr hn::RebindToUnsigned<D> du;
constexpr hn::RebindToSigned<D> di;
constexpr std::size_t kRing = 2 * kRun, kMaxBranches = 4096, kWordBits = 32, kMaxFeedback = 32;
constexpr float kFar = 1e30f, kHopeless = 20;
using Words = hn::Vec<decltype(du)>;

struct AnySizes {
    static constexpr bool kIsSmall = false;
    static constexpr std::size_t kVectors = kMaxBranches / 2 / N;
    std::size_t bits, states;
};

template <std::size_t Bits>
struct SmallSizes {
    static constexpr bool kIsSmall = true;
    static constexpr std::size_t bits = Bits, states = 16, kVectors = states / N;
};

template <class Sizes, class Visit>
HWY_INLINE void for_each_digit(Sizes sizes, std::uint64_t digits, Visit visit)
{
    if constexpr (Sizes::kIsSmall) {
#pragma GCC unroll 4
        for (std::size_t digit = 0; digit < 1u << sizes.bits; ++digit) visit(digit);
    } else {
        for (; digits; digits &= digits - 1) visit(hwy::Num0BitsBelowLS1Bit_Nonzero64(digits));
    }
}

// The states before a vector of branches all lie within one vector of states, in these lanes.
HWY_INLINE hn::Vec<decltype(di)> predecessors(std::size_t branch, std::size_t bits)
{
    return hn::Add(hn::ShiftRightSame(hn::Iota(di, 0), int(bits)),
                   hn::Set(di, (branch >> bits) % N));
}

HWY_INLINE std::size_t place_of_least(const float* values, std::size_t count)
{
    V least = hn::Set(d, kFar);
    for (std::size_t n = 0; n < count; n += N) least = hn::Min(least, hn::LoadU(d, values + n));
    least = hn::MinOfLanes(d, least);
    for (std::size_t n = 0; n < count; n += N) {
        const auto lane = hn::FindFirstTrue(d, hn::Eq(hn::LoadU(d, values + n), least));
        if (lane >= 0) return n + lane;
    }
    return 0;
}

template <bool Complex>
class Trellis {
    using C = Vector<Complex>;

public:
    const std::size_t bits, memory, order, states, branches;
    const Row<Complex, const float> points;
    const Row<Complex> offsets;

    Trellis(std::size_t bits, std::size_t memory, std::size_t length, const float* points,
            float* table)
        : bits(bits), memory(memory), order(1 << bits), states(1 << bits * memory),
          branches(states * order), points(row<Complex>(points, order)),
          offsets(row<Complex>(table, branches)), bias_(table + (1 + Complex) * branches),
          precision_(bias_ + branches), length_(length), reach_(kWordBits / bits),
          group_digits_(std::max<std::size_t>(hwy::FloorLog2(N) / bits, 1)),
          groups_(hwy::DivCeil(std::min(length - 1, reach_) - memory, group_digits_)),
          group_size_(std::max(N, std::size_t(1) << group_digits_ * bits))
    {
    }

    // Place the centers, and tabulate the tail for groups of digits that one shuffle can look up.
    HWY_INLINE void prepare(Row<Complex> target_oldest_first, double noise,
                            const std::uint8_t* past)
    {
        Value taps[2 * kWordBits] = {};
        for (std::size_t age = 0; age < length_; ++age) {
            const Value tap = target_oldest_first[length_ - 1 - age];
            (age <= reach_ ? taps : echo_taps_)[age] = tap;
            if (age > reach_) settled_[kMaxFeedback - age] = points[past[kRun - age] & (order - 1)];
        }
        respond(taps, memory + 1, centers_ + 0);
        for (std::size_t n = 0; n < branches; n += N)
            (C::load(centers_ + n) + C::load(offsets + n)).store(centers_ + n);
        for (std::size_t group = 0; group < groups_; ++group)
            respond(taps + memory + 1 + group * group_digits_, group_digits_,
                    tails_ + group * group_size_);
        nats_ = float((1 + Complex) / (2 * noise));
    }

    HWY_INLINE void search_survivors(Row<Complex> run, float* costs, Word* words, float* metrics,
                                     std::size_t at)
    {
        with_sizes([&](auto sizes) HWY_ATTR {
            if (groups_)
                extend_survivors<true>(sizes, run, costs, words, metrics, at);
            else
                extend_survivors<false>(sizes, run, costs, words, metrics, at);
        });
        const float least = costs[place_of_least(costs, states)];
        for (std::size_t n = 0; n < states; ++n) costs[n] -= least;
    }

    // Fill path[0, kRing). Each word holds many symbols, so few are visited.
    HWY_INLINE void trace_back(const float* costs, const Word* words, std::size_t at,
                               std::uint8_t* path) const
    {
        std::size_t state = place_of_least(costs, states);
        const std::size_t stride = reach_ - memory;
        for (std::size_t left = kRing; left;) {
            Word word = words[(at - kRun + left - 1) % kRing * states + state];
            for (std::size_t k = std::min(stride, left); k; --k, word >>= bits)
                path[--left] = word & (order - 1);
            state = word & (states - 1);
        }
    }

    HWY_INLINE void bit_llrs(const float* metrics, std::size_t at, float* llrs)
    {
        float *through = scratch_, *totals = totals_;
        std::memcpy(through, metrics + (at + kRun - 1) % kRing * (branches + states) + branches,
                    states * sizeof(float));
        for (std::size_t t = kRing; t-- > 0;) {
            if (t < kRun) write_llrs(through, llrs + t * bits);
            const float* kept = metrics + (at - kRun + t) % kRing * (branches + states);
            for (std::size_t n = 0; n < states; n += N) {
                const V ahead =
                    hn::Sub(hn::LoadU(d, through + n), hn::LoadU(d, kept + branches + n));
                for (std::size_t branch = n; branch < branches; branch += states)
                    hn::StoreU(hn::Add(hn::LoadU(d, kept + branch), ahead), d, totals + branch);
            }
            for (std::size_t size = branches / 2; size >= states; size /= 2) {
                for (std::size_t n = 0; n < size; n += N) {
                    V even, odd;
                    hn::LoadInterleaved2(d, totals + 2 * n, even, odd);
                    hn::StoreU(hn::Min(even, odd), d, (size == states ? through : totals) + n);
                }
            }
        }
    }

    // Fill path[0, kRun + memory) and means[0, kRun).
    HWY_INLINE void search_network(Row<Complex> run, float* costs, Word& older, float step,
                                   float rho, Row<Complex, const float> labels, Value* means,
                                   std::uint8_t* path)
    {
        with_sizes([&](auto sizes) HWY_ATTR {
            extend_network(sizes, run, costs, older, step, rho, labels, means, path);
        });
        const std::size_t state = place_of_least(costs, states);
        for (std::size_t age = 0; age < memory; ++age)
            path[kRun + memory - 1 - age] = state >> age * bits & (order - 1);
    }

private:
    // The usual small trellises are compiled apart, so that their states stay in registers.
    template <class Search>
    HWY_INLINE void with_sizes(Search search) const
    {
        if (N >= 8 && states == 16 && bits == 1)
            search(SmallSizes<1>());
        else if (N >= 8 && states == 16 && bits == 2)
            search(SmallSizes<2>());
        else
            search(AnySizes{bits, states});
    }

    template <bool HasTail, class Sizes>
    HWY_NOINLINE void extend_survivors(Sizes sizes, Row<Complex> run, float* costs, Word* words,
                                       float* metrics, std::size_t at)
    {
        const std::size_t bits = sizes.bits, states = sizes.states, order = 1 << bits,
                          vectors = states / N;
        const float* bias = bias_;
        V before[Sizes::kVectors], after[Sizes::kVectors];
        Words last[Sizes::kVectors], next[Sizes::kVectors];
        C left[Sizes::kVectors];
        for (std::size_t v = 0; v < vectors; ++v) {
            before[v] = hn::LoadU(d, costs + v * N);
            last[v] = hn::LoadU(du, words + (at - 1) % kRing * states + v * N);
        }
        for (std::size_t t = 0; t < kRun; ++t) {
            float* kept = metrics ? metrics + (at + t) % kRing * (order + 1) * states : nullptr;
            Value heard = run[t];
            if (HasTail && has_echo()) {
                const Word best =
                    words[(at + t - 1) % kRing * states + place_of_least(costs, states)];
                heard -= echo(t, best >> (reach_ - 1) * bits);
            }
            const C sample = C::all(heard);
            for (std::size_t v = 0; HasTail && v < vectors; ++v) left[v] = sample - tails(last[v]);
            for (std::size_t v = 0; v < vectors; ++v)
                after[v] = hn::Set(d, kFar), next[v] = hn::Zero(du);
            if (kept && order > 4) std::fill_n(kept, order * states, kFar);
            for_each_digit(sizes, plausible(sizes, before), [&](std::size_t oldest) HWY_ATTR {
                for (std::size_t v = 0; v < vectors; ++v) {
                    const std::size_t branch = oldest * states + v * N, from = (branch >> bits) / N;
                    const auto lanes = predecessors(branch, bits);
                    const auto pick = hn::IndicesFromVec(d, lanes);
                    const C error =
                        (HasTail ? left[from].pick(pick) : sample) - C::load(centers_ + branch);
                    const V cost = hn::Add(error.norm_plus(hn::LoadU(d, bias + branch)),
                                           hn::TableLookupLanes(before[from], pick));
                    if (kept) hn::StoreU(cost, d, kept + branch);
                    const Words path =
                        hn::TableLookupLanes(last[from], hn::IndicesFromVec(du, lanes));
                    const bool is_first = sizes.kIsSmall && oldest == 0;
                    const auto is_better = hn::RebindMask(du, hn::Lt(cost, after[v]));
                    next[v] = is_first ? path : hn::IfThenElse(is_better, path, next[v]);
                    after[v] = is_first ? cost : hn::Min(after[v], cost);
                }
            });
            for (std::size_t v = 0; v < vectors; ++v) {
                hn::StoreU(before[v] = after[v], d, costs + v * N);
                const Words newest =
                    hn::And(hn::Iota(du, Word(v * N)), hn::Set(du, Word(order - 1)));
                last[v] = hn::Or(hn::ShiftLeftSame(next[v], int(bits)), newest);
                hn::StoreU(last[v], du, words + (at + t) % kRing * states + v * N);
                if (kept) hn::StoreU(after[v], d, kept + order * states + v * N);
            }
        }
    }

    template <class Sizes>
    HWY_NOINLINE void extend_network(Sizes sizes, Row<Complex> run, float* costs, Word& decisions,
                                     float step, float rho, Row<Complex, const float> labels,
                                     Value* means, std::uint8_t* path)
    {
        const std::size_t bits = sizes.bits, states = sizes.states, order = 1 << bits,
                          vectors = states / N;
        const float *bias = bias_, *precision = precision_;
        const auto digit_mask = hn::Set(di, int(order - 1));
        const V doubt = hn::Set(d, std::max(12.0f, 3 * rho) / nats_);
        Word older = decisions;
        Value left[kRun];
        // Taking the least cost off only after the shuffles keeps it out of their way.
        V before[Sizes::kVectors], least = hn::Zero(d);
        for (std::size_t v = 0; v < vectors; ++v) before[v] = hn::LoadU(d, costs + v * N);
        for (std::size_t t = 0; t < kRun; ++t) {
            left[t] = groups_ ? run[t] - tail(older) : run[t];
            if (has_echo()) left[t] -= echo(t, older >> (reach_ - memory - 1) * bits);
            const C sample = C::all(left[t]);
            // Costs are not negative, so they order as integers, and their lowest bits can carry
            // the symbol through the search for the least.
            auto best = hn::Set(di, INT32_MAX);
            const std::uint64_t digits = plausible(sizes, before);
            for_each_digit(sizes, digits, [&](std::size_t oldest) HWY_ATTR {
                auto own = hn::Set(di, INT32_MAX);
                for (std::size_t v = 0; v < vectors; ++v) {
                    const std::size_t branch = oldest * states + v * N;
                    const auto pick = hn::IndicesFromVec(d, predecessors(branch, bits));
                    const V so_far =
                        hn::Sub(hn::TableLookupLanes(before[(branch >> bits) / N], pick), least);
                    const V distance = (sample - C::load(centers_ + branch)).norm_plus(hn::Zero(d));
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
                const float margin = nats_ * hn::GetLane(hn::Sub(hn::MinOfLanes(d, rival), least));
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

    // out[word] = the sum over its `count` digits of taps[age] points[digit]
    HWY_INLINE void respond(const Value* taps, std::size_t count, Row<Complex> out) const
    {
        out.set(0, 0);
        for (std::size_t age = 0, size = 1; age < count; ++age, size *= order) {
            for (std::size_t digit = order; digit-- > 0;) {
                const Value term = taps[age] * points[digit];
                if (size < N)
                    for (std::size_t n = 0; n < size; ++n) out.set(digit * size + n, out[n] + term);
                else
                    for (std::size_t n = 0; n < size; n += N)
                        (C::load(out + n) + C::all(term)).store(out + (digit * size + n));
            }
        }
    }

    HWY_INLINE C tails(Words words)
    {
        const std::size_t group_bits = group_digits_ * bits;
        const auto mask = hn::Set(du, (1u << group_bits) - 1);
        C sum = C::zero();
        for (std::size_t group = 0; group < groups_; ++group) {
            const int shift = int(memory * bits + group * group_bits);
            const auto digits = hn::BitCast(di, hn::And(hn::ShiftRightSame(words, shift), mask));
            const Row<Complex> table = tails_ + group * group_size_;
            if (group_size_ == N)
                sum = sum + C::load(table).pick(hn::IndicesFromVec(d, digits));
            else
                sum = sum +
                      C{hn::GatherIndex(d, table.re, digits), hn::GatherIndex(d, table.im, digits)};
        }
        return sum;
    }

    HWY_INLINE Value tail(Word older)
    {
        const std::size_t group_bits = group_digits_ * bits;
        Value sum = 0;
        for (std::size_t group = groups_; group-- > 0;)
            sum += (tails_ +
                    group * group_size_)[older >> group * group_bits & ((1u << group_bits) - 1)];
        return sum;
    }

    bool has_echo() const { return length_ > reach_ + 1; }

    // What the symbols before the word add at time t. The word's oldest digit joins them next.
    Value echo(std::size_t t, Word oldest)
    {
        Value sum = 0;
        for (std::size_t age = length_ - 1; age > reach_; --age)
            sum += echo_taps_[age] * settled_[kMaxFeedback + t - age];
        settled_[kMaxFeedback + t - reach_] = points[oldest & (order - 1)];
        return sum;
    }

    // One bit for each oldest digit that some state of low enough cost has.
    template <class Sizes>
    HWY_INLINE std::uint64_t plausible(Sizes sizes, const V* costs) const
    {
        if (sizes.bits <= 2) return (1u << (1u << sizes.bits)) - 1;
        const std::size_t vectors = sizes.states / N, shift = sizes.bits * (memory - 1);
        V limit = costs[0];
        for (std::size_t v = 1; v < vectors; ++v) limit = hn::Min(limit, costs[v]);
        limit = hn::Add(hn::MinOfLanes(d, limit), hn::Set(d, kHopeless / nats_));
        std::uint64_t digits = 0;
        for (std::size_t v = 0; v < vectors; ++v) {
            std::uint8_t bytes[8] = {};
            hn::StoreMaskBits(d, hn::Le(costs[v], limit), bytes);
            const std::uint64_t lanes = bytes[0] | bytes[1] << 8;
            if (shift == 0) {
                digits |= lanes << v * N;
            } else { // a digit then spans eight states at least
                digits |= std::uint64_t(bytes[0] != 0) << (v * N >> shift);
                digits |= std::uint64_t(bytes[1] != 0) << ((v * N + 8) >> shift);
            }
        }
        return digits ? digits : 1;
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
                const V nats = hn::Mul(hn::Sub(least, cost), hn::Set(d, nats_));
                if (!sizes.kIsSmall && hn::AllTrue(d, hn::Lt(nats, hn::Set(d, -12)))) continue;
                const V score = hn::Exp(d, hn::Max(nats, hn::Set(d, -50)));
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
                const Value error = left[t - age] - (centers_ + 0)[branch];
                offsets.set(branch, offsets[branch] + pull * error);
                bias_[branch] = std::max(bias_[branch] - pull / nats_, 0.0f);
                const float widening = 0.25f * pull * std::min(nats_ * std::norm(error), 8.0f);
                precision_[branch] = std::clamp(precision_[branch] * (1 - widening), 0.25f, 4.0f);
            }
            pull = -pull;
        }
    }

    HWY_INLINE void write_llrs(const float* through, float* llrs) const
    {
        const std::size_t width = std::max(order, kMaxLanes);
        HWY_ALIGN float best[kMaxOrder];
        for (std::size_t n = 0; n < width; n += N) {
            V least = hn::LoadU(d, through + n);
            for (std::size_t k = n + width; k < states; k += width)
                least = hn::Min(least, hn::LoadU(d, through + k));
            hn::Store(least, d, best + n);
        }
        for (std::size_t bit = 0; bit < bits; ++bit) {
            const auto mask = hn::Set(du, 1u << (bits - 1 - bit));
            V zero = hn::Set(d, kFar), one = zero;
            for (std::size_t n = 0; n < width; n += N) {
                const auto is_one = hn::RebindMask(d, hn::TestBit(hn::Iota(du, Word(n)), mask));
                const V cost = hn::Load(d, best + n);
                zero = hn::IfThenElse(is_one, zero, hn::Min(zero, cost));
                one = hn::IfThenElse(is_one, hn::Min(one, cost), one);
            }
            const float gap = hn::GetLane(hn::Sub(hn::MinOfLanes(d, zero), hn::MinOfLanes(d, one)));
            llrs[bit] = std::clamp(nats_ * gap, -kMaxLlr, kMaxLlr);
        }
    }

    float *const bias_, *const precision_;
    const std::size_t length_, reach_, group_digits_, groups_, group_size_;
    float nats_ = 0;
    Value echo_taps_[kMaxFeedback + 1], settled_[kMaxFeedback + kRun];
    Buffer<Complex, kMaxBranches> centers_;
    Buffer<Complex, 8 * kMaxOrder> tails_{};
    alignas(64) float totals_[kMaxBranches], scratch_[kMaxBranches / 2];
};

} // namespace lerbf::HWY_NAMESPACE::trellis
HWY_AFTER_NAMESPACE();

#endif
