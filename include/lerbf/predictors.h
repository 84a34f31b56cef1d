// The twins of python/lerbf/kernels/neuron.py, which explains the arguments.
#pragma once

#include <complex>
#include <cstdint>

#include "lerbf/span.h"

namespace lerbf {
namespace neuron {

constexpr std::size_t batch = 32;

enum Row { target_row, output_row };
enum class Recursion : std::int64_t { gathered, feedforward, recurrent, least_squares };
enum class Rule : std::int64_t { constant, stc, darken_moody, normalized, eanngd, fanngd };
enum class Event : std::int64_t { none, changed, diverged };

struct State {
    Recursion recursion;
    Rule rule;
    Event event;
    std::int64_t num_feedback, count, age, learning, armed, batches;
    double step, slope, headroom, regularization, floor, adaptation, search_time, search_gain;
    double forgetting, last_rate, last_denominator, peak, fast, medium, slow, deviation;
    std::complex<double> last_gradient, offset;
};

template <class T>
struct Job {
    Span<T, 2> tape;
    Span<const std::int64_t> offsets;
    Span<T> weights;
    Span<double> memory;
    Record<State> state;
    std::size_t column;
    Span<T> output;
    Span<T, 2> trajectory;
};

} // namespace neuron

template <class T>
std::size_t adapt_neuron(Span<T, 2> tape, Span<const std::int64_t> offsets, Span<T> weights,
                         Span<double> memory, Record<neuron::State> state, std::size_t column,
                         Span<T> output, Span<T, 2> trajectory);

template <class T>
bool standardize(Span<const T> samples, std::complex<double> offset, double gain, double limit,
                 Span<T> scaled);

template <class Define>
void list_predictor_kernels(Define define)
{
    define("adapt_neuron", &adapt_neuron<float>);
    define("adapt_neuron", &adapt_neuron<std::complex<float>>);
    define("standardize", &standardize<float>);
    define("standardize", &standardize<std::complex<float>>);
}

} // namespace lerbf
