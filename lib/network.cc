// The network on windows that the caller has cut out.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "network.cc"
#include <hwy/foreach_target.h>

#include "network-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lerbf::HWY_NAMESPACE {

void run_network(const NetworkArrays& arrays, Span<const float, 2> windows,
                 Span<const std::int32_t> labels, Span<float, 2> scores)
{
    using rbf::tile;
    rbf::Network network(arrays);
    const std::size_t count = windows.shape[0], inputs = network.inputs;
    require(windows.shape[1] == inputs, "the windows do not fit the network");
    require(labels.size() == count && scores.shape == std::array{count, network.points},
            "every window needs a label and a row of scores");
    std::vector<float> columns(inputs * tile);
    std::vector<std::int32_t> offsets(inputs);
    for (std::size_t w = 0; w < inputs; ++w) offsets[w] = w * tile;

    const auto rule = network.rule;
    for (std::size_t done = 0, live; done < count; done += live) {
        live = std::min(tile, count - done);
        if (rule->run) live = std::clamp<std::int64_t>(rule->run - rule->pending, 1, live);
        for (std::size_t k = 0; k < live; ++k)
            for (std::size_t w = 0; w < inputs; ++w)
                columns[w * tile + k] = windows.row(done + k)[w];
        network.evaluate(columns.data(), offsets.data());
        rbf::Row taught = network.decisions;
        for (std::size_t k = 0; k < live; ++k) {
            for (std::size_t p = 0; p < network.points; ++p)
                scores.row(done + k)[p] = network.scores[p].at[k];
            if (labels[done + k] >= 0) taught.at[k] = labels[done + k];
        }
        if (rule->run) network.learn(taught, live);
    }
}

} // namespace lerbf::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lerbf {

HWY_EXPORT(run_network);

void run_network(NetworkArrays network, Span<const float, 2> windows,
                 Span<const std::int32_t> labels, Span<float, 2> scores)
{
    HWY_DYNAMIC_DISPATCH(run_network)(network, windows, labels, scores);
}

} // namespace lerbf
#endif
