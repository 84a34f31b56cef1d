// Twin of `Trellis` in lerbf/kernels/trellis.py. Included once for each instruction set.
#if defined(LERBF_TRELLIS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef LERBF_TRELLIS_INL_H
#undef LERBF_TRELLIS_INL_H
#else
#define LERBF_TRELLIS_INL_H
#endif

#include <hwy/highway.h>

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
struct Trellis {
    using C = Vector<Complex>;

    const std::size_t bits, memory, order, states, branches;
    const Row<Complex, const float> points;
    const Row<Complex> offsets;

    Trellis(std::size_t bits, std::size_t memory, std::size_t length, const float* points,
            float* table)
        : bits(bits), memory(memory), order(1 << bits), states(1 << bits * memory),
          branches(states * order), points(row<Complex>(points, order)),
          offsets(row<Complex>(table, branches)), biases(table + (1 + Complex) * branches),
          precisions(biases + branches), length(length), reach(kWordBits / bits),
          group_digits(std::max<std::size_t>(hwy::FloorLog2(N) / bits, 1)),
          groups(hwy::DivCeil(std::min(length - 1, reach) - memory, group_digits)),
          group_size(std::max(N, std::size_t(1) << group_digits * bits))
    {
    }

    // Place the centers, and tabulate the tail for groups of digits that one shuffle can look up.
    HWY_INLINE void prepare(Row<Complex> target_oldest_first, double noise,
                            const std::uint8_t* past)
    {
        Value taps[2 * kWordBits] = {};
        for (std::size_t age = 0; age < length; ++age) {
            const Value tap = target_oldest_first[length - 1 - age];
            (age <= reach ? taps : echo_taps)[age] = tap;
            if (age > reach) settled[kMaxFeedback - age] = points[past[kRun - age] & (order - 1)];
        }
        respond(taps, memory + 1, centers + 0);
        for (std::size_t n = 0; n < branches; n += N)
            (C::load(centers + n) + C::load(offsets + n)).store(centers + n);
        for (std::size_t group = 0; group < groups; ++group)
            respond(taps + memory + 1 + group * group_digits, group_digits,
                    tail_tables + group * group_size);
        nats = float((1 + Complex) / (2 * noise));
    }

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

    // What the symbols before a branch add.
    HWY_INLINE Value tail(Word older)
    {
        const std::size_t group_bits = group_digits * bits;
        Value sum = 0;
        for (std::size_t group = groups; group-- > 0;)
            sum += (tail_tables +
                    group * group_size)[older >> group * group_bits & ((1u << group_bits) - 1)];
        return sum;
    }

    bool has_echo() const { return length > reach + 1; }

    // What the symbols before the word add at time t. The word's oldest digit joins them next.
    Value echo(std::size_t t, Word oldest)
    {
        Value sum = 0;
        for (std::size_t age = length - 1; age > reach; --age)
            sum += echo_taps[age] * settled[kMaxFeedback + t - age];
        settled[kMaxFeedback + t - reach] = points[oldest & (order - 1)];
        return sum;
    }

    // One bit for each oldest digit that some state of low enough cost has.
    template <class Sizes>
    HWY_INLINE std::uint64_t plausible(Sizes sizes, const V* costs) const
    {
        if (sizes.states << sizes.bits <= 64) return (1u << (1u << sizes.bits)) - 1;
        const std::size_t vectors = sizes.states / N, shift = sizes.bits * (memory - 1);
        V limit = costs[0];
        for (std::size_t v = 1; v < vectors; ++v) limit = hn::Min(limit, costs[v]);
        limit = hn::Add(hn::MinOfLanes(d, limit), hn::Set(d, kHopeless / nats));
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

    float *const biases, *const precisions;
    const std::size_t length, reach, group_digits, groups, group_size;
    float nats = 0;
    Value echo_taps[kMaxFeedback + 1], settled[kMaxFeedback + kRun];
    Buffer<Complex, kMaxBranches> centers;
    Buffer<Complex, 8 * kMaxOrder> tail_tables{};
};

} // namespace lerbf::HWY_NAMESPACE::trellis
HWY_AFTER_NAMESPACE();

#endif
