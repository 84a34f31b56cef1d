// What the network makes of a tile of windows. Included once an instruction set.
#if defined(LERBF_NETWORK_SCORES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef LERBF_NETWORK_SCORES_INL_H
#undef LERBF_NETWORK_SCORES_INL_H
#else
#define LERBF_NETWORK_SCORES_INL_H
#endif

#include <vector>

#include "nodes.h"
#include "tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lerbf::HWY_NAMESPACE::rbf {

class Scorer : public Nodes {
public:
    std::vector<Row> z, scores;
    Row decisions, nearest;
    bool overruled = false;

    explicit Scorer(const NetworkArrays& arrays)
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

protected:
    std::vector<Row> distances, activations, softened;
    Row best_scores;

private:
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
        for (std::size_t v = 0; v < vectors; ++v) nearest.set(v, least[v]);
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
            least[v] = rule->normalized ? nearest[v] : all(0), best[v] = all(-3e38f),
            winner[v] = all(0);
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
};

} // namespace lerbf::HWY_NAMESPACE::rbf
HWY_AFTER_NAMESPACE();

#endif
