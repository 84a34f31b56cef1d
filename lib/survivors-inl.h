// Sequence estimation: twin of `search`, `trace_back` and `bit_llrs`.
// Vectors run across states. Included once for each instruction set.
#if defined(LERBF_SURVIVORS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef LERBF_SURVIVORS_INL_H
#undef LERBF_SURVIVORS_INL_H
#else
#define LERBF_SURVIVORS_INL_H
#endif

#include "trellis-inl.h"

#include <cstring>

HWY_BEFORE_NAMESPACE();
namespace lerbf::HWY_NAMESPACE::trellis {

template <bool Complex>
class Survivors {
    using C = Vector<Complex>;

public:
    explicit Survivors(Trellis<Complex>& model) : model_(model) {}

    HWY_INLINE void search(Row<Complex> run, float* costs, Word* words, float* metrics,
                           std::size_t at)
    {
        model_.with_sizes([&](auto sizes) HWY_ATTR {
            if (model_.groups)
                extend<true>(sizes, run, costs, words, metrics, at);
            else
                extend<false>(sizes, run, costs, words, metrics, at);
        });
        const float least = costs[place_of_least(costs, states)];
        for (std::size_t n = 0; n < states; ++n) costs[n] -= least;
    }

    // Fill path[0, kRing). Each word holds many symbols, so few are visited.
    HWY_INLINE void trace_back(const float* costs, const Word* words, std::size_t at,
                               std::uint8_t* path) const
    {
        std::size_t state = place_of_least(costs, states);
        const std::size_t stride = model_.reach - memory;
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

private:
    template <bool HasTail, class Sizes>
    HWY_NOINLINE void extend(Sizes sizes, Row<Complex> run, float* costs, Word* words,
                             float* metrics, std::size_t at)
    {
        const std::size_t bits = sizes.bits, states = sizes.states, order = 1 << bits,
                          vectors = states / N;
        const float* bias = model_.biases;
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
            if (HasTail && model_.has_echo()) {
                const Word best =
                    words[(at + t - 1) % kRing * states + place_of_least(costs, states)];
                heard -= model_.echo(t, best >> (model_.reach - 1) * bits);
            }
            const C sample = C::all(heard);
            // With one symbol a state, the few plausible states' tails are cheaper one by one.
            const bool by_state = !sizes.kIsSmall && memory == 1;
            for (std::size_t v = 0; HasTail && !by_state && v < vectors; ++v)
                left[v] = sample - tails(last[v]);
            for (std::size_t v = 0; v < vectors; ++v)
                after[v] = hn::Set(d, kFar), next[v] = hn::Zero(du);
            if (kept && order * states > 64) std::fill_n(kept, order * states, kFar);
            for_each_digit(
                sizes, model_.plausible(sizes, before), [&](std::size_t oldest) HWY_ATTR {
                    C alike = sample;
                    if (HasTail && by_state)
                        alike = C::all(
                            heard -
                            model_.tail(words[(at + t - 1) % kRing * states + oldest] >> bits));
                    for (std::size_t v = 0; v < vectors; ++v) {
                        const std::size_t branch = oldest * states + v * N,
                                          from = (branch >> bits) / N;
                        const auto lanes = predecessors(branch, bits);
                        const auto pick = hn::IndicesFromVec(d, lanes);
                        const C error = (HasTail && !by_state ? left[from].pick(pick) : alike) -
                                        C::load(model_.centers + branch);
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

    HWY_INLINE C tails(Words words)
    {
        const std::size_t group_bits = model_.group_digits * bits;
        const auto mask = hn::Set(du, (1u << group_bits) - 1);
        C sum = C::zero();
        for (std::size_t group = 0; group < model_.groups; ++group) {
            const int shift = int(memory * bits + group * group_bits);
            const auto digits = hn::BitCast(di, hn::And(hn::ShiftRightSame(words, shift), mask));
            const Row<Complex> table = model_.tail_tables + group * model_.group_size;
            if (model_.group_size == N)
                sum = sum + C::load(table).pick(hn::IndicesFromVec(d, digits));
            else
                sum = sum +
                      C{hn::GatherIndex(d, table.re, digits), hn::GatherIndex(d, table.im, digits)};
        }
        return sum;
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
            llrs[bit] = std::clamp(model_.nats * gap, -kMaxLlr, kMaxLlr);
        }
    }

    Trellis<Complex>& model_;
    const std::size_t bits = model_.bits, memory = model_.memory, order = model_.order;
    const std::size_t states = model_.states, branches = model_.branches;
    alignas(64) float totals_[kMaxBranches], scratch_[kMaxBranches / 2];
};

} // namespace lerbf::HWY_NAMESPACE::trellis
HWY_AFTER_NAMESPACE();

#endif
