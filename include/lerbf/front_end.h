// Twin of lerbf/kernels/front_end.py. The vector part is lib/front_end-inl.h.
#pragma once

#include <algorithm>
#include <cmath>
#include <complex>
#include <cstdint>

#include "lerbf/span.h"

namespace lerbf {

constexpr std::size_t kRun = 32;
constexpr std::size_t kSpan = 6;
constexpr std::size_t kMaxLanes = 16;
constexpr float kClip = 8;
constexpr double kTwoPi = 6.283185307179586;

struct FrontEnd {
    std::int64_t sample;
    double fraction, clock, phase, frequency;
    std::complex<double> dc;
    double gain, runs;
    std::int64_t sps, clipped;
};

// The samples that a front end reads, and the filters that resample them.
struct Stream {
    Span<const float, 2> bank, samples;
    std::int64_t origin;

    std::size_t parts() const { return samples.shape[1]; }
    bool resamples() const { return bank.shape[0] != 0; }
};

inline void advance(FrontEnd& front, std::int64_t symbols)
{
    const double position = front.fraction + double(symbols * front.sps) * front.clock;
    require(std::abs(position) < 1e6, "the front end's clock is out of range");
    const double whole = std::floor(position);
    front.fraction = position - whole;
    front.sample += symbols * front.sps + std::int64_t(whole);
    front.phase += double(symbols) * front.frequency;
    front.phase -= kTwoPi * std::floor(front.phase / kTwoPi);
}

inline void steer(FrontEnd& front, double phase, double timing, std::complex<double> dc,
                  double agility = 1)
{
    const double runs = ++front.runs, line = runs * (runs + 1);
    const double middle = front.phase + front.frequency * kRun / 2;
    if (middle != 0) dc *= std::polar(1.0f, float(middle));
    front.dc += std::max(1 / runs, 1.0 / 256) / front.gain * dc;
    phase = std::clamp(phase, -0.5, 0.5);
    timing = std::clamp(timing, -0.2, 0.2);
    const double turn = std::max(6 / line, 0.03 * agility * agility) * phase / kRun;
    front.frequency += turn;
    front.phase += std::max((4 * runs - 2) / line, 0.4 * agility) * phase - turn * kRun / 2;
    front.fraction -= 0.08 * timing * double(front.sps);
    front.clock = std::clamp(front.clock - 0.002 * timing / kRun, -3e-4, 3e-4);
}

bool copy_undamaged(Span<const float> samples, Span<float> out);
void condition(Record<FrontEnd> front, Span<const float, 2> bank, Span<const float, 2> samples,
               std::int64_t origin, Span<float, 3> out);

} // namespace lerbf
