// What the network learns from a tile of windows. Included once an instruction set.
#if defined(LERBF_NETWORK_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef LERBF_NETWORK_INL_H
#undef LERBF_NETWORK_INL_H
#else
#define LERBF_NETWORK_INL_H
#endif

#include <hwy/contrib/math/math-inl.h>

#include "network_scores-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lerbf::HWY_NAMESPACE::rbf {

class Network : public Scorer {
public:
    using Scorer::Scorer;

    // Learn from the first `live` windows of the tile last evaluated.
    HWY_INLINE void learn(const Row& labels, std::size_t live)
    {
        gather(weigh(labels, live), labels);
        rule->pending += live;
        if (rule->pending >= rule->run) finish_run();
    }

private:
    // For each window: the pulls on its label's and its rival's nodes, and on every node.
    struct Pulls {
        Row rivals, on_label, on_rival, on_all;
    };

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
