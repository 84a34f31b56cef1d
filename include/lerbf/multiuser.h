#pragma once

#include <cstdint>

#include "lerbf/span.h"

namespace lerbf {

std::size_t screen_signs(Span<const float, 2> samples, std::size_t sps, std::size_t first,
                         Span<const std::int8_t, 2> signs, std::int64_t level,
                         Span<std::int64_t> passed);
void explain_preamble(Span<const float, 2> samples, std::size_t sps,
                      Span<const std::int64_t> starts, Span<const double, 3> preamble,
                      std::size_t reach, Span<double, 2> shares);

void spread(Span<const float, 2> symbols, Span<const float, 2> codes, Span<float, 2> chips);

template <class Define>
void list_multiuser_kernels(Define define)
{
    define("spread", &spread);
    define("screen_signs", &screen_signs);
    define("explain_preamble", &explain_preamble);
}

} // namespace lerbf
