// The network's recursion on a tile of 32 windows, with vectors across time.
#if defined(LERBF_NETWORK_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef LERBF_NETWORK_INL_H
#undef LERBF_NETWORK_INL_H
#else
#define LERBF_NETWORK_INL_H
#endif

#include <hwy/contrib/math/math-inl.h>
#include <hwy/highway.h>

#include <algorithm>
#include <cmath>
#include <vector>

#include "lerbf/networks.h"

HWY_BEFORE_NAMESPACE();
namespace lerbf::HWY_NAMESPACE::rbf {

namespace hn = hwy::HWY_NAMESPACE;
using Tag = hn::CappedTag<float, 16>;
using Vec = hn::Vec<Tag>;
constexpr Tag tag;
constexpr std::size_t lanes = hn::MaxLanes(tag), sum_lanes = 16;
constexpr std::size_t tile = 32, vectors = tile / lanes;

constexpr std::int32_t last_decay = 1 << 14;
constexpr float own_memory = 64, shared_memory = 16, noise_memory = 4096;
constexpr float least_agility = 1.f / 64, own_widening = 1.f / 16, ler_gain = 256, leak = 1.f / 64;
constexpr float least_exponent = -60, heaviest = 1e6f;

#define LERBF_EACH_VECTOR(v) _Pragma("GCC unroll 4") for (std::size_t v = 0; v < vectors; ++v)

// One number for each window of a tile.
struct alignas(64) Row {
    float at[tile];
    Vec operator[](std::size_t v) const { return hn::Load(tag, at + v * lanes); }
    void set(std::size_t v, Vec value) { hn::Store(value, tag, at + v * lanes); }
};

HWY_INLINE Vec all(float value) { return hn::Set(tag, value); }
HWY_INLINE float total(Vec value) { return hn::GetLane(hn::SumOfLanes(tag, value)); }

// exp(x) for x <= 0, to four parts in a million, and never below exp(least_exponent).
HWY_INLINE Vec decayed(Vec x)
{
    const hn::RebindToSigned<Tag> integers;
    const Vec log2e = all(1.44269504f), rounder = all(12582912.f);
    x = hn::Max(x, all(least_exponent));
    const Vec whole = hn::MulAdd(x, log2e, rounder);
    const Vec rest = hn::MulAdd(x, log2e, rounder - whole);
    Vec power = hn::MulAdd(rest, all(9.5828e-3f), all(5.59065e-2f));
    for (float term : {0.24024099f, 0.69312419f, 1.f}) power = hn::MulAdd(power, rest, all(term));
    return hn::BitCast(tag, hn::BitCast(integers, power) +
                                hn::ShiftLeft<23>(hn::BitCast(integers, whole)));
}

class Network {
public:
    Record<NetworkRule> rule;
    std::size_t inputs, dims, points;
    std::vector<Row> z, scores;
    Row decisions;

    explicit Network(const NetworkArrays& arrays)
    {
        std::tie(rule, projection, nodes, ends, anchors, modes, trend, barred, sums) = arrays;
        count = nodes.shape[0], dims = projection.shape[0], points = ends.size();
        require(dims > 0 && projection.shape[1] > 0, "the projection is empty");
        require(nodes.shape[1] == dims + 2 && anchors.shape == nodes.shape &&
                    modes.shape[1] == count && trend.shape == std::array{modes.shape[0], dims} &&
                    barred.shape[1] == count * dims &&
                    sums.shape == std::array{count, dims + 3, sum_lanes},
                "the network's arrays do not agree in shape");
        require(points >= 2 && ends[0] > 0 && std::size_t(ends[points - 1]) == count &&
                    std::is_sorted(ends.data, ends.data + points, std::less_equal{}),
                "every point needs nodes of its own");
        require(rule->run >= 0 && rule->pending >= 0 && rule->pending < 1 << 30 &&
                    rule->seen >= 0 && rule->seen <= last_decay,
                "the rule's counters are out of range");
        inputs = projection.shape[1] - 1;
        scores.resize(points), z.resize(dims), distances.resize(count), activations.resize(count);
        softened.resize(points), inverse_widths.resize(count), moments.resize(count * (dims + 3));
        prepare();
    }

    // Input `w` of the tile's windows is the 32 floats from `source + offsets[w]`.
    HWY_INLINE void evaluate(const float* source, const std::int32_t* offsets)
    {
        project(projection.data, source, offsets, z);
        overruled = false;
        // Short loops cost more than their bodies, so the smallest windows have them unrolled.
        switch (dims) {
        case 2: measure(2); break;
        case 3: measure(3); break;
        case 4: measure(4); break;
        default: measure(dims);
        }
        activate();
    }

    // The mean of |z - c|^2 / s to the nearest center.
    HWY_INLINE float misfit() const
    {
        Vec sum = all(0);
        LERBF_EACH_VECTOR(v) sum = sum + nearest[v];
        return total(sum) / tile;
    }

    // Share the scores out anew, by log-likelihoods that `guard` makes of the same inputs.
    HWY_NOINLINE void overrule(const float* guard, const float* source, const std::int32_t* offsets)
    {
        project(guard, source, offsets, softened);
        overruled = true;
        for (std::size_t v = 0; v < vectors; ++v) {
            Vec best = all(-3e38f), winner = all(0), sum = all(0), shares = all(0);
            for (std::size_t p = 0; p < points; ++p) {
                winner = hn::IfThenElse(softened[p][v] > best, all(p), winner);
                best = hn::Max(best, softened[p][v]);
                sum = sum + scores[p][v];
            }
            for (Row& row : softened) row.set(v, decayed(row[v] - best)), shares = shares + row[v];
            for (std::size_t p = 0; p < points; ++p) scores[p].set(v, softened[p][v] * sum / shares);
            decisions.set(v, winner);
        }
    }

    // The probability of each point, but for a factor that is common to a window.
    HWY_INLINE const Row* likelihoods()
    {
        if (rule->normalized) return scores.data();
        for (std::size_t p = 0; p < points; ++p) LERBF_EACH_VECTOR(v)
            softened[p].set(v, decayed(all(rule->sharpness) * (scores[p][v] - best_scores[v])));
        return softened.data();
    }

    // Dimension `d` of z as it would be without noise, but for the factor of `likelihoods`.
    HWY_INLINE Row expect(std::size_t d) const
    {
        Vec sum[vectors];
        LERBF_EACH_VECTOR(v) sum[v] = all(0);
        const auto add = [&](const Row& share, float mean) HWY_ATTR {
            LERBF_EACH_VECTOR(v) sum[v] = hn::MulAdd(share[v], all(mean), sum[v]);
        };
        if (rule->normalized)
            for (std::size_t j = 0; j < count; ++j)
                add(activations[j], nodes.row(j)[dims + 1] * (nodes.row(j)[d] + anchors.row(j)[d]));
        else
            for (std::size_t p = 0; p < points; ++p) add(softened[p], anchors.row(ends[p] - 1)[d]);
        Row expected;
        LERBF_EACH_VECTOR(v) expected.set(v, sum[v]);
        return expected;
    }

    // Learn from the first `live` windows of the tile last evaluated.
    HWY_INLINE void learn(const Row& labels, std::size_t live)
    {
        gather(weigh(labels, live), labels);
        rule->pending += live;
        if (rule->pending >= rule->run) update();
    }

private:
    Span<const float, 2> projection, anchors, modes, barred;
    Span<float, 2> nodes, trend;
    Span<const std::int32_t> ends;
    Span<float, 3> sums;
    std::size_t count;
    float step;
    bool overruled = false;
    std::vector<float> inverse_widths, moments;
    std::vector<Row> distances, activations, softened;
    Row nearest, best_scores;

    // For each window: the pulls on its label's and its rival's nodes, and on every node.
    struct Pulls {
        Row rivals, on_label, on_rival, on_all;
    };

    void prepare()
    {
        for (std::size_t j = 0; j < count; ++j) inverse_widths[j] = 1 / nodes.row(j)[dims];
        step = rule->step * (rule->decay ? std::pow(rule->seen + 1.f, -rule->decay) : 1);
        if (rule->normalized) step *= ler_gain;
    }

    // The hot loops work on local copies of members, which a vector store might otherwise alias.
    HWY_INLINE void project(const float* taps, const float* source, const std::int32_t* offsets,
                            std::vector<Row>& out)
    {
        const std::size_t size = inputs;
        for (Row& row : out) {
            Vec sum[vectors];
            LERBF_EACH_VECTOR(v) sum[v] = all(taps[size]);
            for (std::size_t w = 0; w < size; ++w) {
                const float* input = source + offsets[w];
                LERBF_EACH_VECTOR(v)
                sum[v] = hn::MulAdd(hn::LoadU(tag, input + v * lanes), all(taps[w]), sum[v]);
            }
            LERBF_EACH_VECTOR(v) row.set(v, sum[v]);
            taps += size + 1;
        }
    }

    HWY_INLINE void measure(const std::size_t size)
    {
        const Row* HWY_RESTRICT place = z.data();
        const float *center = nodes.data, *scale = inverse_widths.data();
        Vec least[vectors];
        LERBF_EACH_VECTOR(v) least[v] = all(3e38f);
        for (Row& row : distances) {
            Vec sum[vectors];
            LERBF_EACH_VECTOR(v) sum[v] = all(0);
            for (std::size_t d = 0; d < size; ++d) LERBF_EACH_VECTOR(v) {
                const Vec offset = place[d][v] - all(center[d]);
                sum[v] = hn::MulAdd(offset, offset, sum[v]);
            }
            LERBF_EACH_VECTOR(v) {
                sum[v] = sum[v] * all(*scale);
                least[v] = hn::Min(least[v], sum[v]);
            }
            LERBF_EACH_VECTOR(v) row.set(v, sum[v]);
            center += size + 2, ++scale;
        }
        LERBF_EACH_VECTOR(v) nearest.set(v, rule->normalized ? least[v] : all(0));
    }

    HWY_INLINE void activate()
    {
        const std::size_t stride = dims + 2;
        const float* weight = nodes.data + dims + 1;
        const Row* distance = distances.data();
        Row* activation = activations.data();
        const std::int32_t* end = ends.data;
        Vec least[vectors], best[vectors], winner[vectors], label = all(0);
        LERBF_EACH_VECTOR(v) least[v] = nearest[v], best[v] = all(-3e38f), winner[v] = all(0);
        std::size_t j = 0;
        for (Row& row : scores) {
            Vec score[vectors];
            LERBF_EACH_VECTOR(v) score[v] = all(0);
            for (const std::size_t last = *end++; j < last; ++j) LERBF_EACH_VECTOR(v) {
                const Vec answer = decayed(least[v] - distance[j][v]);
                score[v] = hn::MulAdd(answer, all(weight[j * stride]), score[v]);
                activation[j].set(v, answer);
            }
            LERBF_EACH_VECTOR(v) {
                row.set(v, score[v]);
                winner[v] = hn::IfThenElse(score[v] > best[v], label, winner[v]);
                best[v] = hn::Max(best[v], score[v]);
            }
            label = label + all(1);
        }
        LERBF_EACH_VECTOR(v) decisions.set(v, winner[v]), best_scores.set(v, best[v]);
    }

    HWY_INLINE Pulls weigh(const Row& labels, std::size_t live)
    {
        const NetworkRule now = *rule.data;
        const Vec one = all(1), reach = all(4 * dims + 16);
        Pulls pulls;
        Vec near_boundary = all(0);
        LERBF_EACH_VECTOR(v) {
            Vec own = one, rival = all(-3e38f), rivals = all(0), sum = all(0);
            for (std::size_t p = 0; p < points; ++p) {
                const Vec score = scores[p][v];
                const auto is_own = labels[v] == all(p);
                const auto is_rival = hn::AndNot(is_own, score > rival);
                own = hn::IfThenElse(is_own, score, own);
                rival = hn::IfThenElse(is_rival, score, rival);
                rivals = hn::IfThenElse(is_rival, all(p), rivals);
                sum = sum + score;
            }
            const Vec margin = now.normalized ? hn::Log(tag, own / rival) : own - rival;
            const Vec counted = hn::IfThenElseZero(hn::Iota(tag, v * lanes) < all(live), one);
            const Vec closeness = decayed(margin * margin * all(-0.5f / (now.rho * now.rho)));
            near_boundary = hn::MulAdd(overruled ? one : closeness, counted, near_boundary);
            Vec force = closeness * all(0.39894228f / now.rho);
            if (now.lms && now.normalized) {
                const Vec output = (own - rival) / (own + rival);
                force = (one - output) * (one - output * output) * all(0.5f);
            } else if (now.lms) {
                force = one - margin;
            }
            const Vec trust = overruled        ? all(0)
                              : now.normalized ? counted * reach / hn::Max(nearest[v], reach)
                                               : counted;
            force = force * trust * all(step);
            pulls.rivals.set(v, rivals);
            pulls.on_label.set(v, now.normalized ? force / own : force);
            pulls.on_rival.set(v, hn::Neg(now.normalized ? force / rival : force));
            pulls.on_all.set(v, now.normalized ? all(now.tracking) * trust / sum : all(0));
        }
        rule->closeness += total(near_boundary);
        return pulls;
    }

    HWY_INLINE void gather(const Pulls& pulls, const Row& labels)
    {
        const std::size_t size = dims;
        const Row *place = z.data(), *activation = activations.data(), *distance = distances.data();
        const float* center = nodes.data;
        float* sum = sums.data;
        for (std::size_t p = 0, j = 0; p < points; ++p) {
            Vec taught[vectors];
            LERBF_EACH_VECTOR(v)
            taught[v] = hn::IfThenElse(labels[v] == all(p), pulls.on_label[v],
                                       hn::IfThenElseZero(pulls.rivals[v] == all(p), pulls.on_rival[v]));
            for (const std::size_t end = ends[p]; j < end; ++j) {
                Vec both[vectors];
                LERBF_EACH_VECTOR(v) both[v] = (taught[v] + pulls.on_all[v]) * activation[j][v];
                for (std::size_t d = 0; d < size; ++d) {
                    Vec offsets[vectors];
                    LERBF_EACH_VECTOR(v) offsets[v] = place[d][v] - all(center[d]);
                    add_products(sum, both, offsets);
                }
                add_products(sum, both, distance[j]);
                add_products(sum, taught, activation[j]);
                add_products(sum, pulls.on_all, activation[j]);
                center += size + 2;
            }
        }
    }

    // Add to the next of a node's sums, and move on.
    template <class Left, class Right>
    HWY_INLINE static void add_products(float*& sum, const Left& left, const Right& right)
    {
        Vec value = hn::LoadU(tag, sum);
        LERBF_EACH_VECTOR(v) value = hn::MulAdd(left[v], right[v], value);
        hn::StoreU(value, tag, sum);
        sum += sum_lanes;
    }

    HWY_NOINLINE void update()
    {
        for (std::size_t k = 0; k < moments.size(); ++k) {
            Vec sum = all(0);
            for (std::size_t lane = 0; lane < sum_lanes; lane += lanes) {
                sum = sum + hn::LoadU(tag, &sums[k * sum_lanes + lane]);
                hn::StoreU(all(0), tag, &sums[k * sum_lanes + lane]);
            }
            moments[k] = total(sum);
        }
        rule->normalized ? follow_natural_gradient() : follow_gradient();
        const float lightest = rule->normalized ? 1 / heaviest : -heaviest;
        for (std::size_t j = 0; j < count; ++j) {
            float &width = nodes.row(j)[dims], &weight = nodes.row(j)[dims + 1];
            width = clip(width, rule->narrowest, rule->narrowest * heaviest * heaviest);
            weight = clip(weight, lightest, heaviest);
        }
        rule->seen = std::min(rule->seen + rule->pending, last_decay);
        rule->pending = 0;
        prepare();
    }

    static float clip(float value, float low, float high) { return std::min(std::max(value, low), high); }

    void follow_gradient()
    {
        for (std::size_t j = 0; j < count; ++j) {
            float *node = nodes.row(j), &width = node[dims], &weight = node[dims + 1];
            const float *moment = &moments[j * (dims + 3)], gain = weight / width;
            for (std::size_t d = 0; d < dims; ++d) node[d] += 2 * gain * moment[d];
            width += clip(gain * moment[dims], -width / 2, width);
            weight += moment[dims + 1];
        }
    }

    // Leaves each node's pull, widening and rate in its moments.
    void follow_natural_gradient()
    {
        const std::size_t stride = dims + 3;
        const float half = dims / 2.f, agility = rule->agility;
        float most_owned = 0, all_owned = 0, spreads = 0;
        for (std::size_t j = 0; j < count; ++j) {
            float *node = nodes.row(j), *moment = &moments[j * stride];
            const float *anchor = anchors.row(j), weight = node[dims + 1];
            const float taught = weight * moment[dims + 1], owned = weight * moment[dims + 2];
            const float rate = agility / (owned + own_memory);
            for (std::size_t d = 0; d < dims; ++d) moment[d] = weight * moment[d] - owned * anchor[d];
            moment[dims + 1] = rate;
            const float spread = (weight * moment[dims] - half * taught - owned * anchor[dims]) / half;
            const float growth = rate * (taught + leak * owned * (anchor[dims + 1] / weight - 1));
            moment[dims] = own_widening * rate * spread;
            node[dims + 1] *= 1 + clip(growth - half * moment[dims], -0.25f, 0.25f);
            most_owned = std::max(most_owned, owned);
            all_owned += owned, spreads += spread;
        }
        const float common = rule->tracking * spreads / (all_owned + noise_memory);
        for (std::size_t b = 0; b < barred.shape[0]; ++b) bar(barred.row(b));
        for (std::size_t j = 0; j < count; ++j) {
            const float* moment = &moments[j * stride];
            for (std::size_t d = 0; d < dims; ++d) nodes.row(j)[d] += moment[dims + 1] * moment[d];
            nodes.row(j)[dims] *= 1 + clip(moment[dims] + common, -0.25f, 0.25f);
        }
        if (modes.size()) move_together(most_owned + shared_memory * modes.shape[0] / count);
    }

    void bar(const float* way)
    {
        float along = 0;
        for (std::size_t j = 0; j < count; ++j)
            for (std::size_t d = 0; d < dims; ++d) along += way[j * dims + d] * moments[j * (dims + 3) + d];
        for (std::size_t j = 0; j < count; ++j)
            for (std::size_t d = 0; d < dims; ++d) moments[j * (dims + 3) + d] -= along * way[j * dims + d];
    }

    void move_together(float memory)
    {
        const float rate = rule->agility / memory;
        float agreement = 0, present = 0, past = 0;
        for (std::size_t m = 0; m < modes.shape[0]; ++m)
            for (std::size_t d = 0; d < dims; ++d) {
                const float* mode = modes.row(m);
                float pull = 0, &last = trend.row(m)[d];
                for (std::size_t j = 0; j < count; ++j) pull += mode[j] * moments[j * (dims + 3) + d];
                for (std::size_t j = 0; j < count; ++j) nodes.row(j)[d] += rate * pull * mode[j];
                agreement += pull * last, present += pull * pull, past += last * last;
                last = pull;
            }
        const float cosine = agreement / (std::sqrt(present) * std::sqrt(past) + 1e-30f);
        rule->agility = clip(rule->agility * (0.85f + std::max(cosine, -0.5f)), least_agility, 1);
    }
};

} // namespace lerbf::HWY_NAMESPACE::rbf
HWY_AFTER_NAMESPACE();

#endif
