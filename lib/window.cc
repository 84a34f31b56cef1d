// The network on a stream. Twin of lerbf/kernels/window.py.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "window.cc"
#include <hwy/foreach_target.h>

#include "front_end-inl.h"
#include "network-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lerbf::HWY_NAMESPACE {
namespace rbf {

static_assert(tile == kRun);
constexpr std::size_t lead = 80;
constexpr float calm = 3 * Nodes::least_agility;
constexpr std::int64_t resting_runs = 3;

class WindowDetector {
public:
    WindowDetector(const NetworkArrays& arrays, const WindowArrays& window)
        : network(arrays), expected(network.dims)
    {
        std::tie(progress, page, offsets, points, probes, guard) = window;
        parts = points.shape[1], columns = page.shape[1];
        require(points.shape[0] == network.points && (parts == 1 || parts == 2),
                "the points do not fit the network");
        require(page.shape[0] > parts && page.shape[0] % parts == 0 && columns >= 2 * lead &&
                    (columns - lead) % tile == 0,
                "the page has the wrong shape");
        const std::size_t column = progress->column;
        require(column >= lead && column <= columns && (column - lead) % tile == 0,
                "the column is outside the page");
        require(offsets.size() == network.inputs, "the offsets do not fit the network");
        for (std::size_t w = 0; w < offsets.size(); ++w) {
            const std::size_t place = std::int64_t(offsets[w]) + lead;
            require(place < page.size() && place % columns <= lead,
                    "an offset is outside the page");
            feeds_back |= place / columns >= page.shape[0] - parts;
        }
        require(!probes.size() ||
                    probes.shape == std::array<std::size_t, 3>{4, network.dims, network.dims + 1},
                "the probes do not fit the network");
        require(!guard.size() || guard.shape == std::array{network.points, network.inputs + 1},
                "the guard does not fit the network");
    }

    void detect(FrontEnd& front, const Stream& stream, Span<float, 2> symbols, Span<float, 2> llrs,
                bool learns)
    {
        const std::size_t count = symbols.shape[0], bits = llrs.shape[1];
        require(count % tile == 0 && symbols.shape[1] == parts && stream.parts() == parts &&
                    llrs.shape[0] == count && bits <= 8,
                "the outputs have the wrong shape");
        for (std::size_t done = 0; done < count;) {
            if (std::size_t(progress->column) == columns) turn_page();
            // With no loops to steer, the front end may run ahead.
            const std::size_t ahead =
                probes.size() ? tile : std::min(count - done, columns - progress->column);
            front_end::condition(
                front, stream, ahead,
                {page.data + progress->column, page.shape[0] / parts - 1, columns});
            for (const std::size_t end = done + ahead; done < end; done += tile) {
                decide();
                write_symbols(symbols.row(done));
                for (std::size_t bit = 0; bit < bits; ++bit) write_llrs(llrs.row(done), bit, bits);
                if (probes.size()) steer_loops(front);
                if (progress->rest > 0)
                    progress->rest -= tile;
                else if (learns)
                    learn();
                progress->column += tile;
            }
            advance(front, ahead);
        }
    }

private:
    Network network;
    Record<PageProgress> progress;
    Span<float, 2> page;
    Span<const std::int32_t> offsets;
    Span<const float, 2> points, guard;
    Span<const float, 3> probes;
    std::size_t parts, columns;
    bool feeds_back = false;
    std::vector<Row> expected;
    const Row* likelihoods = nullptr;
    Row factors; // times `likelihoods`, the posterior probabilities

    HWY_INLINE void learn()
    {
        network.learn(network.decisions, tile);
        progress->learned += tile;
        const NetworkRule& rule = *network.rule.data;
        if (rule.seen == Nodes::last_decay && rule.agility < calm && !rule.pending)
            progress->rest = resting_runs * rule.run;
    }

    void turn_page()
    {
        for (std::size_t row = 0; row < page.shape[0]; ++row)
            std::copy_n(page.row(row) + columns - lead, lead, page.row(row));
        progress->column = lead;
    }

    float* decided(std::size_t part) const
    {
        return page.row(page.shape[0] - parts + part) + progress->column;
    }

    // Each pass settles at least one more decision, and a few settle them all.
    HWY_INLINE void decide()
    {
        if (feeds_back)
            for (std::size_t part = 0; part < parts; ++part) std::fill_n(decided(part), tile, 0.f);
        for (std::size_t pass = 0; pass <= tile; ++pass) {
            network.evaluate(page.data + progress->column, offsets.data);
            if (guard.size() && network.misfit() > progress->reach)
                network.overrule(guard.data, page.data + progress->column, offsets.data);
            if (!write_decisions()) return;
        }
    }

    // Say whether that changed what is fed back.
    HWY_INLINE bool write_decisions()
    {
        bool changed = false;
        for (std::size_t part = 0; part < parts; ++part) {
            Vec values[vectors], label = all(0);
            for (std::size_t v = 0; v < vectors; ++v) values[v] = all(points[part]);
            for (std::size_t p = 1; p < network.points; ++p) {
                label = label + all(1);
                for (std::size_t v = 0; v < vectors; ++v)
                    values[v] = hn::IfThenElse(network.decisions[v] == label,
                                               all(points.row(p)[part]), values[v]);
            }
            float* place = decided(part);
            if (feeds_back)
                for (std::size_t v = 0; v < vectors; ++v)
                    changed |= !hn::AllTrue(tag, values[v] == hn::LoadU(tag, place + v * lanes));
            for (std::size_t v = 0; v < vectors; ++v) hn::StoreU(values[v], tag, place + v * lanes);
        }
        return changed;
    }

    HWY_INLINE void write_symbols(float* out)
    {
        likelihoods = network.likelihoods();
        Vec sum[vectors], real[vectors], imag[vectors], others[vectors], label = all(0);
        for (std::size_t v = 0; v < vectors; ++v) sum[v] = real[v] = imag[v] = others[v] = all(0);
        for (std::size_t p = 0; p < network.points; ++p, label = label + all(1))
            for (std::size_t v = 0; v < vectors; ++v) {
                const Vec likelihood = likelihoods[p][v];
                sum[v] = sum[v] + likelihood;
                real[v] = hn::MulAdd(likelihood, all(points.row(p)[0]), real[v]);
                imag[v] = hn::MulAdd(likelihood, all(points.row(p)[parts - 1]), imag[v]);
                others[v] =
                    others[v] + hn::IfThenZeroElse(network.decisions[v] == label, likelihood);
            }
        Vec doubt = all(0);
        for (std::size_t v = 0; v < vectors; ++v) {
            const Vec factor = all(1) / sum[v];
            factors.set(v, factor);
            doubt = hn::MulAdd(others[v], factor, doubt);
            if (parts == 1)
                hn::StoreU(real[v] * factor, tag, out + v * lanes);
            else
                hn::StoreInterleaved2(real[v] * factor, imag[v] * factor, tag, out + 2 * v * lanes);
        }
        progress->doubt += total(doubt);
    }

    HWY_INLINE void write_llrs(float* out, std::size_t bit, std::size_t bits) const
    {
        Row ratios;
        for (std::size_t v = 0; v < vectors; ++v) {
            Vec sums[2] = {all(0), all(0)};
            for (std::size_t p = 0; p < network.points; ++p) {
                Vec& sum = sums[p >> (bits - 1 - bit) & 1];
                sum = sum + likelihoods[p][v];
            }
            ratios.set(v, hn::Log(tag, sums[1] / sums[0]));
        }
        for (std::size_t k = 0; k < tile; ++k) out[k * bits + bit] = ratios.at[k];
    }

    HWY_INLINE void steer_loops(FrontEnd& front)
    {
        const std::size_t dims = network.dims;
        for (std::size_t d = 0; d < dims; ++d) {
            const Row unscaled = network.expect(d);
            for (std::size_t v = 0; v < vectors; ++v) expected[d].set(v, unscaled[v] * factors[v]);
        }
        Vec errors[4] = {all(0), all(0), all(0), all(0)};
        for (std::size_t d = 0; d < dims; ++d)
            for (std::size_t e = 0; e <= dims; ++e) {
                Vec moment = all(0);
                for (std::size_t v = 0; v < vectors; ++v)
                    moment = hn::MulAdd(network.z[d][v] - expected[d][v],
                                        e < dims ? expected[e][v] : all(1), moment);
                for (std::size_t loop = 0; loop < 4; ++loop)
                    errors[loop] =
                        hn::MulAdd(moment, all(probes.row(loop)[d * (dims + 1) + e]), errors[loop]);
            }
        steer(front, total(errors[0]) / tile, total(errors[1]) / tile,
              {total(errors[2]) / tile, total(errors[3]) / tile});
    }
};

} // namespace rbf

void detect_windows(const NetworkArrays& network, const WindowArrays& window, FrontEnd& front,
                    const Stream& stream, Span<float, 2> symbols, Span<float, 2> llrs, bool learns)
{
    rbf::WindowDetector(network, window).detect(front, stream, symbols, llrs, learns);
}

} // namespace lerbf::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lerbf {

HWY_EXPORT(detect_windows);

void detect_windows(NetworkArrays network, WindowArrays window, Record<FrontEnd> front,
                    Span<const float, 2> bank, Span<const float, 2> samples, std::int64_t origin,
                    Span<float, 2> symbols, Span<float, 2> llrs, bool learns)
{
    HWY_DYNAMIC_DISPATCH(detect_windows)
    (network, window, *front.data, {bank, samples, origin}, symbols, llrs, learns);
}

} // namespace lerbf
#endif
