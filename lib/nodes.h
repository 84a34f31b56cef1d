// A network's arrays, checked, and the step that it takes at the end of a run.
#pragma once

#include <vector>

#include "lerbf/networks.h"

namespace lerbf {

class Nodes {
public:
    static constexpr std::size_t sum_lanes = 16;
    static constexpr std::int32_t last_decay = 1 << 14;
    static constexpr float least_agility = 1.f / 64;

    Record<NetworkRule> rule;
    std::size_t inputs, dims, points, count;

    explicit Nodes(const NetworkArrays& arrays);

protected:
    Span<const float, 2> projection, anchors, modes, barred;
    Span<float, 2> nodes, trend;
    Span<const std::int32_t> ends;
    Span<float, 3> sums;
    float step;
    std::vector<float> inverse_widths;
    std::vector<float> moments; // `sums`, with the lanes added up

    void update();

private:
    float* moment(std::size_t node) { return &moments[node * (dims + 3)]; }
    void prepare();
    void follow_gradient();
    void follow_natural_gradient();
    void bar(const float* way);
    void move_together(float memory);
};

} // namespace lerbf
