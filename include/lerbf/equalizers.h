// The kernels of the equalizers. Their arguments are described with the NumPy twins.
#pragma once

#include "lerbf/front_end.h"

namespace lerbf {

struct Tracker {
    std::int64_t count, bits, memory, window, length, is_network, older;
    double step, ler_step, rho, timing_gain, tolerance, noise, signal, held;
};

void equalize(Record<FrontEnd> front, Span<const float, 2> bank, Span<const float, 2> samples,
              std::int64_t origin, Record<Tracker> tracker, Span<float, 3> weights,
              Span<const float, 3> inverse, Span<const float, 3> points, Span<float, 2> table,
              Span<float, 2> costs, Span<std::uint32_t, 2> words, Span<float, 2> metrics,
              Span<float, 2> means, Span<std::uint8_t> decided, Span<float, 3> seen,
              Span<float, 2> symbols, Span<float, 2> llrs, bool learn);

template <class Define>
void list_equalizer_kernels(Define define)
{
    define("copy_undamaged", &copy_undamaged);
    define("condition", &condition);
    define("equalize", &equalize);
}

} // namespace lerbf
