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

#include "nodes.h"

HWY_BEFORE_NAMESPACE();
namespace lerbf::HWY_NAMESPACE::rbf {

namespace hn = hwy::HWY_NAMESPACE;
using Tag = hn::CappedTag<float, 16>;
using Vec = hn::Vec<Tag>;
constexpr Tag tag;
constexpr std::size_t lanes = hn::MaxLanes(tag);
constexpr std::size_t tile = 32, vectors = tile / lanes;

constexpr float least_exponent = -60;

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

class Network : public Nodes {
public:
    std::vector<Row> z, scores;
    Row decisions;

    explicit Network(const NetworkArrays& arrays)
        : Nodes(arrays), z(dims), scores(points), distances(count), activations(count),
          softened(points)
    {
    }

    // Input `w` of the tile's windows is the 32 floats from `source + offsets[w]`.
    HWY_INLINE void evaluate(const float* source, const std::int32_t* offsets)
    {
        project(projection.data, source, offsets, z);
        overruled = false;
        // Short loops cost more than their bodies, so the smallest windows have them unrolled.
        switch (dims) {
        case 2:
            measure(2);
            break;
        case 3:
            measure(3);
            break;
        case 4:
            measure(4);
            break;
        default:
            measure(dims);
        }
        activate();
    }

    // The mean of |z - c|^2 / s to the nearest center.
    HWY_INLINE float misfit() const
    {
        Vec sum = all(0);
        for (std::size_t v = 0; v < vectors; ++v) sum = sum + nearest[v];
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
            for (std::size_t p = 0; p < points; ++p)
                scores[p].set(v, softened[p][v] * sum / shares);
            decisions.set(v, winner);
        }
    }

    // The probability of each point, but for a factor that is common to a window.
    HWY_INLINE const Row* likelihoods()
    {
        if (rule->normalized) return scores.data();
        for (std::size_t p = 0; p < points; ++p)
            for (std::size_t v = 0; v < vectors; ++v)
                softened[p].set(v, decayed(all(rule->sharpness) * (scores[p][v] - best_scores[v])));
        return softened.data();
    }

    // Dimension `d` of z as it would be without noise, but for the factor of `likelihoods`.
    HWY_INLINE Row expect(std::size_t d) const
    {
        Vec sum[vectors];
        for (std::size_t v = 0; v < vectors; ++v) sum[v] = all(0);
        const auto add = [&](const Row& share, float mean) HWY_ATTR {
            for (std::size_t v = 0; v < vectors; ++v)
                sum[v] = hn::MulAdd(share[v], all(mean), sum[v]);
        };
        if (rule->normalized)
            for (std::size_t j = 0; j < count; ++j)
                add(activations[j], nodes.row(j)[dims + 1] * (nodes.row(j)[d] + anchors.row(j)[d]));
        else
            for (std::size_t p = 0; p < points; ++p) add(softened[p], anchors.row(ends[p] - 1)[d]);
        Row expected;
        for (std::size_t v = 0; v < vectors; ++v) expected.set(v, sum[v]);
        return expected;
    }

    // Learn from the first `live` windows of the tile last evaluated.
    HWY_INLINE void learn(const Row& labels, std::size_t live)
    {
        gather(weigh(labels, live), labels);
        rule->pending += live;
        if (rule->pending >= rule->run) finish_run();
    }

private:
    std::vector<Row> distances, activations, softened;
    Row nearest, best_scores;
    bool overruled = false;

    // For each window: the pulls on its label's and its rival's nodes, and on every node.
    struct Pulls {
        Row rivals, on_label, on_rival, on_all;
    };

    // The hot loops work on local copies of members, which a vector store might otherwise alias.
    HWY_INLINE void project(const float* taps, const float* source, const std::int32_t* offsets,
                            std::vector<Row>& out)
    {
        const std::size_t size = inputs;
        for (Row& row : out) {
            Vec sum[vectors];
            for (std::size_t v = 0; v < vectors; ++v) sum[v] = all(taps[size]);
            for (std::size_t w = 0; w < size; ++w) {
                const float* input = source + offsets[w];
                for (std::size_t v = 0; v < vectors; ++v)
                    sum[v] = hn::MulAdd(hn::LoadU(tag, input + v * lanes), all(taps[w]), sum[v]);
            }
            for (std::size_t v = 0; v < vectors; ++v) row.set(v, sum[v]);
            taps += size + 1;
        }
    }

    HWY_INLINE void measure(const std::size_t size)
    {
        const Row* HWY_RESTRICT place = z.data();
        const float *center = nodes.data, *scale = inverse_widths.data();
        Vec least[vectors];
        for (std::size_t v = 0; v < vectors; ++v) least[v] = all(3e38f);
        for (Row& row : distances) {
            Vec sum[vectors];
            for (std::size_t v = 0; v < vectors; ++v) sum[v] = all(0);
            for (std::size_t d = 0; d < size; ++d)
                for (std::size_t v = 0; v < vectors; ++v) {
                    const Vec offset = place[d][v] - all(center[d]);
                    sum[v] = hn::MulAdd(offset, offset, sum[v]);
                }
            for (std::size_t v = 0; v < vectors; ++v) {
                sum[v] = sum[v] * all(*scale);
                least[v] = hn::Min(least[v], sum[v]);
            }
            for (std::size_t v = 0; v < vectors; ++v) row.set(v, sum[v]);
            center += size + 2, ++scale;
        }
        for (std::size_t v = 0; v < vectors; ++v)
            nearest.set(v, rule->normalized ? least[v] : all(0));
    }

    HWY_INLINE void activate()
    {
        const std::size_t stride = dims + 2;
        const float* weight = nodes.data + dims + 1;
        const Row* distance = distances.data();
        Row* activation = activations.data();
        const std::int32_t* end = ends.data;
        Vec least[vectors], best[vectors], winner[vectors], label = all(0);
        for (std::size_t v = 0; v < vectors; ++v)
            least[v] = nearest[v], best[v] = all(-3e38f), winner[v] = all(0);
        std::size_t j = 0;
        for (Row& row : scores) {
            Vec score[vectors];
            for (std::size_t v = 0; v < vectors; ++v) score[v] = all(0);
            for (const std::size_t last = *end++; j < last; ++j)
                for (std::size_t v = 0; v < vectors; ++v) {
                    const Vec answer = decayed(least[v] - distance[j][v]);
                    score[v] = hn::MulAdd(answer, all(weight[j * stride]), score[v]);
                    activation[j].set(v, answer);
                }
            for (std::size_t v = 0; v < vectors; ++v) {
                row.set(v, score[v]);
                winner[v] = hn::IfThenElse(score[v] > best[v], label, winner[v]);
                best[v] = hn::Max(best[v], score[v]);
            }
            label = label + all(1);
        }
        for (std::size_t v = 0; v < vectors; ++v)
            decisions.set(v, winner[v]), best_scores.set(v, best[v]);
    }

    HWY_INLINE Pulls weigh(const Row& labels, std::size_t live)
    {
        const NetworkRule now = *rule.data;
        const Vec one = all(1), reach = all(4 * dims + 16);
        Pulls pulls;
        Vec near_boundary = all(0);
        for (std::size_t v = 0; v < vectors; ++v) {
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
            for (std::size_t v = 0; v < vectors; ++v)
                taught[v] = hn::IfThenElse(
                    labels[v] == all(p), pulls.on_label[v],
                    hn::IfThenElseZero(pulls.rivals[v] == all(p), pulls.on_rival[v]));
            for (const std::size_t end = ends[p]; j < end; ++j) {
                Vec both[vectors];
                for (std::size_t v = 0; v < vectors; ++v)
                    both[v] = (taught[v] + pulls.on_all[v]) * activation[j][v];
                for (std::size_t d = 0; d < size; ++d) {
                    Vec offsets[vectors];
                    for (std::size_t v = 0; v < vectors; ++v)
                        offsets[v] = place[d][v] - all(center[d]);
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
        for (std::size_t v = 0; v < vectors; ++v) value = hn::MulAdd(left[v], right[v], value);
        hn::StoreU(value, tag, sum);
        sum += sum_lanes;
    }

    HWY_NOINLINE void finish_run()
    {
        for (std::size_t k = 0; k < moments.size(); ++k) {
            Vec sum = all(0);
            for (std::size_t lane = 0; lane < sum_lanes; lane += lanes) {
                sum = sum + hn::LoadU(tag, &sums[k * sum_lanes + lane]);
                hn::StoreU(all(0), tag, &sums[k * sum_lanes + lane]);
            }
            moments[k] = total(sum);
        }
        update();
    }
};

} // namespace lerbf::HWY_NAMESPACE::rbf
HWY_AFTER_NAMESPACE();

#endif
