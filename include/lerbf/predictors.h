// The twins of python/lerbf/kernels/neuron.py, which explains the arguments.
#pragma once

#include <complex>
#include <cstdint>
#include <type_traits>

#include "lerbf/span.h"

namespace lerbf {
namespace neuron {

constexpr std::size_t batch = 32;

using Complex = std::complex<float>;
template <class T>
constexpr std::size_t parts = sizeof(T) / sizeof(float);
template <class T>
using Wide = std::conditional_t<parts<T> == 1, double, std::complex<double>>;

enum Row { target_row, output_row };
enum class Recursion : std::int64_t { gathered, feedforward, recurrent, least_squares };
enum class Rule : std::int64_t { constant, stc, darken_moody, normalized, eanngd, fanngd };
enum class Event : std::int64_t { none, changed, diverged };

struct State {
    Recursion recursion;
    Rule rule;
    Event event;
    std::int64_t num_feedback, count, age, learning, armed, batches;
    double step, ceiling, slope, headroom, regularization, floor, adaptation, search_time;
    double search_gain, forgetting, last_rate, last_denominator, deviation;
    double peak, fast, medium, slow, spread;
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

template <class T>
void require_on_tape(Span<T, 2> tape, Span<const std::int64_t> offsets, std::size_t begin,
                     std::size_t end)
{
    require(tape.shape[0] > output_row && begin <= end && end <= tape.shape[1],
            "the columns must lie on the tape");
    for (std::size_t t = 0; t < offsets.size(); ++t)
        require(offsets[t] >= -std::int64_t(begin) && offsets[t] <= std::int64_t(tape.size() - end),
                "a term lies off the tape");
}

template <class T>
std::size_t adapt_neuron(Span<T, 2> tape, Span<const std::int64_t> offsets, Span<T> weights,
                         Span<double> memory, Record<State> state, std::size_t column,
                         Span<T> output, Span<T, 2> trajectory);

template <class T>
bool standardize(Span<const T> samples, std::complex<double> offset, double gain, double limit,
                 Span<T> scaled);

template <class T>
void correlate_terms(Span<const T, 2> tape, Span<const std::int64_t> offsets, std::size_t begin,
                     std::size_t end, Span<Wide<T>, 2> gram);

} // namespace neuron

template <class Define>
void list_predictor_kernels(Define define)
{
    define("adapt_neuron", &neuron::adapt_neuron<float>);
    define("adapt_neuron", &neuron::adapt_neuron<neuron::Complex>);
    define("standardize", &neuron::standardize<float>);
    define("standardize", &neuron::standardize<neuron::Complex>);
    define("correlate_terms", &neuron::correlate_terms<float>);
    define("correlate_terms", &neuron::correlate_terms<neuron::Complex>);
}

} // namespace lerbf
