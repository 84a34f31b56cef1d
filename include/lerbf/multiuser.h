#pragma once

#include <cstdint>

#include "lerbf/front_end.h"
#include "lerbf/span.h"

namespace lerbf {

constexpr std::size_t kLags = 4, kMinGroups = 8, kMaxJointBranches = 1024;

// These two mirror the records of lerbf/kernels/cell.py.
struct CellUser {
    std::int32_t column, first, last;
    float exposure, absent, step, doubt;
};

struct CellTracker {
    std::int64_t memory, can_fall_silent;
    double scale, spacing, noise, held;
};

struct CellJob {
    Record<FrontEnd> front;
    Stream stream;
    Record<CellTracker> tracker;
    Span<CellUser> users;
    Span<float, 4> signatures;
    Span<float, 3> past;
    Span<const float, 2> points;
    Span<float, 3> symbols, llrs;
    bool learn;
};

void detect_users(Record<FrontEnd> front, Span<const float, 2> samples, std::int64_t origin,
                  Record<CellTracker> tracker, Span<CellUser> users, Span<float, 4> signatures,
                  Span<float, 3> past, Span<const float, 2> points, Span<float, 3> symbols,
                  Span<float, 3> llrs, bool learn);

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
    define("detect_users", &detect_users);
    define("spread", &spread);
    define("screen_signs", &screen_signs);
    define("explain_preamble", &explain_preamble);
}

} // namespace lerbf
