// The twin of python/lerbf/kernels/signals.py.
#include "lerbf/testbed.h"

namespace lerbf {

void continue_signal(int kind, Span<double> past, Span<float> samples)
{
    require(past.size() == 4, "the past has four values");
    double a = past[0], b = past[1], c = past[2], d = past[3];
    const auto run = [&](auto next) {
        for (std::size_t k = 0, size = samples.size(); k < size; ++k) {
            const double value = next(double(samples[k]));
            d = c, c = b, b = a, a = value;
            samples[k] = float(value);
        }
    };
    switch (kind) {
    case 0:
        run([&](double u) { return u - 0.41 * d + 1.27 * c - 1.85 * b + 1.79 * a; });
        break;
    case 1:
        run([&](double u) { return a / (1 + a * a) + u * u * u; });
        break;
    case 2:
        run([&](double) { return 1 + 0.3 * b - 1.4 * a * a; });
        break;
    default:
        require(false, "there are three kinds of signal");
    }
    past[0] = a, past[1] = b, past[2] = c, past[3] = d;
}

} // namespace lerbf
