// The kernels of the equalizers. Their arguments are described with the NumPy twins.
#pragma once

#include "lerbf/front_end.h"

namespace lerbf {

constexpr std::size_t kHistory = 2048, kMaxWindow = 48, kMaxOrder = 64;
constexpr float kMaxLlr = 100;

struct Levels {
    double noise, signal, held, input, tolerance, timing_gain;
};

struct Tracker {
    std::int64_t count, bits, memory, window, length, is_network, older, silence;
    double step, ler_step, rho;
};

struct Linear {
    std::int64_t rule, window, unused;
    double step, rho, gain, scale;
};

struct TrellisArrays {
    FrontEnd& front;
    Stream stream;
    Levels& levels;
    Tracker& tracker;
    Span<float, 3> weights;
    Span<const float, 3> inverse, points;
    Span<float, 2> table, costs;
    Span<std::uint32_t, 2> words;
    Span<float, 2> metrics, means;
    Span<std::uint8_t> decided;
    Span<float, 3> seen;
};

struct LinearArrays {
    FrontEnd& front;
    Stream stream;
    Levels& levels;
    Linear& state;
    Span<float, 3> weights;
    Span<double, 3> inverse;
    Span<const float, 2> points;
};

void equalize(Record<FrontEnd> front, Span<const float, 2> bank, Span<const float, 2> samples,
              std::int64_t origin, Record<Levels> levels, Record<Tracker> tracker,
              Span<float, 3> weights, Span<const float, 3> inverse, Span<const float, 3> points,
              Span<float, 2> table, Span<float, 2> costs, Span<std::uint32_t, 2> words,
              Span<float, 2> metrics, Span<float, 2> means, Span<std::uint8_t> decided,
              Span<float, 3> seen, Span<float, 2> symbols, Span<float, 2> llrs, bool learn);

void equalize_linear(Record<FrontEnd> front, Span<const float, 2> bank,
                     Span<const float, 2> samples, std::int64_t origin, Record<Levels> levels,
                     Record<Linear> state, Span<float, 3> weights, Span<double, 3> inverse,
                     Span<const float, 2> points, Span<const std::uint8_t> known,
                     Span<float, 2> symbols, Span<float, 2> llrs, bool learn);

template <class Define>
void list_equalizer_kernels(Define define)
{
    define("copy_undamaged", &copy_undamaged);
    define("condition", &condition);
    define("equalize", &equalize);
    define("equalize_linear", &equalize_linear);
}

} // namespace lerbf
