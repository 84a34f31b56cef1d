#include "nodes.h"

#include <algorithm>
#include <cmath>
#include <functional>

namespace lerbf {
namespace {

constexpr float own_memory = 64, shared_memory = 16, noise_memory = 4096, plain_leak = 1.f / 256;
constexpr float own_widening = 1.f / 16, ler_gain = 256, leak = 1.f / 64, heaviest = 1e6f;

float clip(float value, float low, float high) { return std::min(std::max(value, low), high); }
float factor(float change) { return 1 + clip(change, -0.25f, 0.25f); }

} // namespace

Nodes::Nodes(const NetworkArrays& arrays)
{
    std::tie(rule, projection, nodes, ends, anchors, modes, trend, barred, sums) = arrays;
    count = nodes.shape[0], dims = projection.shape[0], points = ends.size();
    require(projection.size() > 0, "the projection is empty");
    require(nodes.shape[1] == dims + 2 && anchors.shape == nodes.shape && modes.shape[1] == count &&
                trend.shape == std::array{modes.shape[0], dims} &&
                barred.shape[1] == count * dims &&
                sums.shape == std::array{count, dims + 3, sum_lanes},
            "the network's arrays do not agree in shape");
    const auto* last = ends.data + points;
    require(points >= 2 && ends[0] > 0 && std::size_t(last[-1]) == count &&
                std::adjacent_find(ends.data, last, std::greater_equal{}) == last,
            "every point needs nodes of its own");
    require(rule->run >= 0 && rule->run <= 1 << 30 && rule->pending >= 0 &&
                rule->pending < 1 << 30 && rule->seen >= 0 && rule->seen <= last_decay,
            "the rule's counters are out of range");
    inputs = projection.shape[1] - 1;
    inverse_widths.resize(count), moments.resize(count * (dims + 3));
    prepare();
}

void Nodes::prepare()
{
    for (std::size_t j = 0; j < count; ++j) inverse_widths[j] = 1 / nodes.row(j)[dims];
    step = rule->step * (rule->decay ? std::pow(rule->seen + 1.f, -rule->decay) : 1);
    if (rule->normalized) step *= ler_gain;
}

void Nodes::update()
{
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

void Nodes::follow_gradient()
{
    for (std::size_t j = 0; j < count; ++j) {
        float *node = nodes.row(j), &width = node[dims], &weight = node[dims + 1];
        const float *sum = moment(j), gain = weight / width;
        for (std::size_t d = 0; d < dims; ++d) node[d] += 2 * gain * sum[d];
        width += clip(gain * sum[dims], -width / 2, width);
        weight += sum[dims + 1];
        for (std::size_t d : {dims, dims + 1})
            node[d] += rule->tracking * plain_leak * (anchors.row(j)[d] - node[d]);
    }
}

// The first pass leaves each node's pull, widening and rate where its moments were.
void Nodes::follow_natural_gradient()
{
    const float half = dims / 2.f, agility = rule->agility;
    float most_owned = 0, all_owned = 0, spreads = 0;
    for (std::size_t j = 0; j < count; ++j) {
        float* sum = moment(j);
        const float *anchor = anchors.row(j), weight = nodes.row(j)[dims + 1];
        const float taught = weight * sum[dims + 1], owned = weight * sum[dims + 2];
        const float rate = agility / (owned + own_memory);
        const float spread = (weight * sum[dims] - owned * anchor[dims]) / half - taught;
        const float growth = rate * (taught + leak * owned * (anchor[dims + 1] / weight - 1));
        for (std::size_t d = 0; d < dims; ++d) sum[d] = weight * sum[d] - owned * anchor[d];
        sum[dims] = (1 - rule->tracking) * own_widening * rate * spread;
        sum[dims + 1] = rate;
        nodes.row(j)[dims + 1] *= factor(growth - half * sum[dims]);
        most_owned = std::max(most_owned, owned);
        all_owned += owned, spreads += spread;
    }
    for (std::size_t b = 0; b < barred.shape[0]; ++b) bar(barred.row(b));
    const float common = rule->tracking * spreads / (all_owned + noise_memory);
    for (std::size_t j = 0; j < count; ++j) {
        const float* sum = moment(j);
        for (std::size_t d = 0; d < dims; ++d) nodes.row(j)[d] += sum[dims + 1] * sum[d];
        nodes.row(j)[dims] *= factor(sum[dims] + common);
    }
    if (modes.size()) move_together(most_owned + shared_memory * modes.shape[0] / count);
}

void Nodes::bar(const float* way)
{
    float along = 0;
    for (std::size_t j = 0; j < count; ++j)
        for (std::size_t d = 0; d < dims; ++d) along += way[j * dims + d] * moment(j)[d];
    for (std::size_t j = 0; j < count; ++j)
        for (std::size_t d = 0; d < dims; ++d) moment(j)[d] -= along * way[j * dims + d];
}

void Nodes::move_together(float memory)
{
    const float rate = rule->agility / memory;
    float agreement = 0, present = 0, past = 0;
    for (std::size_t m = 0; m < modes.shape[0]; ++m)
        for (std::size_t d = 0; d < dims; ++d) {
            const float* mode = modes.row(m);
            float pull = 0, &last = trend.row(m)[d];
            for (std::size_t j = 0; j < count; ++j) pull += mode[j] * moment(j)[d];
            for (std::size_t j = 0; j < count; ++j) nodes.row(j)[d] += rate * pull * mode[j];
            agreement += pull * last, present += pull * pull, past += last * last;
            last = pull;
        }
    const float cosine = agreement / (std::sqrt(present) * std::sqrt(past) + 1e-30f);
    rule->agility = clip(rule->agility * (0.85f + std::max(cosine, -0.5f)), least_agility, 1);
}

} // namespace lerbf
