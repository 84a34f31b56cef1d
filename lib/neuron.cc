// The twins of python/lerbf/kernels/neuron.py.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "neuron.cc"
#include <hwy/foreach_target.h>

#include <cfloat>

#include "neuron_feedforward-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lerbf::neuron::HWY_NAMESPACE {

// Real-time recurrent learning. Each part of a weight is a parameter of its own.
template <class T>
struct Recurrent : Neuron<T> {
    const std::size_t parameters = this->terms * parts<T>, depth = this->state.num_feedback;
    double* const last_gradient = this->job.memory.data;
    Wide<T>* const past = reinterpret_cast<Wide<T>*>(last_gradient + parameters);
    std::vector<Wide<T>> fresh = std::vector<Wide<T>>(parameters);

    void run(std::size_t begin, std::size_t end)
    {
        for (std::size_t k = begin; k < end; ++k, ++this->state.age) {
            this->trace(k);
            T net = 0, slope;
            for (std::size_t t = 0; t < this->terms; ++t) {
                const T term = *this->term(t, k);
                net += this->weights[t] * term;
                fresh[t * parts<T>] = term;
                if constexpr (parts<T> == 2) fresh[2 * t + 1] = {-term.imag(), term.real()};
            }
            this->outputs[k] = this->activation(net, slope);
            if (this->learns_from(k))
                learn(this->targets[k] - this->outputs[k], slope);
            else
                std::fill_n(last_gradient, this->job.memory.size(), 0);
        }
    }

    HWY_INLINE void learn(Wide<T> error, Wide<T> slope)
    {
        for (std::size_t lag = 0; lag < depth; ++lag) {
            const Wide<T> weight = this->weights[this->terms - depth + lag];
            for (std::size_t i = 0; i < parameters; ++i)
                fresh[i] += weight * past[lag * parameters + i];
        }
        std::copy_backward(past, past + (depth - 1) * parameters, past + depth * parameters);
        double energy = 0, agreement = 0;
        for (std::size_t i = 0; i < parameters; ++i) {
            past[i] = join<T>(std::real(slope) * std::real(fresh[i]),
                              std::imag(slope) * std::imag(fresh[i]));
            const double gradient = inner(error, past[i]);
            energy += inner(past[i], past[i]);
            agreement += gradient * last_gradient[i];
            last_gradient[i] = gradient;
        }
        const double rate =
            learning_rate(this->state, inner(error, error), energy / parts<T>, agreement);
        for (std::size_t i = 0; i < parameters; ++i)
            floats(this->weights)[i] += rate * last_gradient[i];
    }

    void finish() {}
};

template <class T>
struct LeastSquares : Neuron<T> {
    Wide<T>* const inverse = reinterpret_cast<Wide<T>*>(this->job.memory.data);
    std::vector<Wide<T>> inputs = std::vector<Wide<T>>(this->terms), gains = inputs;

    void run(std::size_t begin, std::size_t end)
    {
        const std::size_t size = this->terms;
        for (std::size_t k = begin; k < end; ++k) {
            this->trace(k);
            Wide<T> net = 0;
            for (std::size_t t = 0; t < size; ++t) {
                inputs[t] = *this->term(t, k);
                net += Wide<T>(this->weights[t]) * inputs[t];
            }
            this->outputs[k] = T(net);
            if (this->learns_from(k)) learn(Wide<T>(this->targets[k]) - net);
        }
        // Rounding errors that are not Hermitian would grow without bound.
        if ((this->state.count + end - begin) % batch) return;
        for (std::size_t i = 0; i < size; ++i) {
            inverse[i * size + i] = std::real(inverse[i * size + i]);
            for (std::size_t j = 0; j < i; ++j)
                inverse[i * size + j] = conjugate(inverse[j * size + i]);
        }
    }

    HWY_INLINE void learn(Wide<T> error)
    {
        const std::size_t size = this->terms;
        Wide<T>* HWY_RESTRICT const gain = gains.data();
        std::fill_n(gain, size, 0);
        double trace = 0, denominator = this->state.forgetting;
        for (std::size_t i = 0; i < size; ++i) {
            const Wide<T> input = inputs[i], *row = inverse + i * size;
            trace += std::real(row[i]);
            for (std::size_t j = 0; j < size; ++j) gain[j] += input * row[j];
        }
        for (std::size_t i = 0; i < size; ++i) denominator += inner(gain[i], inputs[i]);
        const bool wound_up = trace * this->state.regularization > 1e6 * size;
        const double growth = wound_up ? 1 : 1 / this->state.forgetting, share = 1 / denominator;
        for (std::size_t i = 0; i < size; ++i) {
            const Wide<T> pull = conjugate(gain[i]) * share;
            Wide<T>* const row = inverse + i * size;
            this->weights[i] += T(pull * error);
            for (std::size_t j = 0; j < size; ++j) row[j] = (row[j] - pull * gain[j]) * growth;
        }
    }

    void finish() {}
};

template <class T>
HWY_INLINE Event watch(State& state, T* targets, T* outputs)
{
    const hn::ScalableTag<float> d;
    auto errors = hn::Zero(d), powers = errors;
    std::size_t usable = 0;
    for (std::size_t i = 0; i < batch * parts<T>; i += hn::Lanes(d)) {
        const auto target = hn::LoadU(d, floats(targets) + i);
        const auto error = target - hn::LoadU(d, floats(outputs) + i);
        errors = errors + hn::IfThenElseZero(target == target, error * error);
        powers = powers + hn::IfThenElseZero(target == target, target * target);
        usable += hn::CountTrue(d, target == target);
    }
    const float error = sum(d, errors);
    state.peak = std::max<double>(state.peak, sum(d, powers));
    if (!(error <= (state.learning ? 100 * state.peak : FLT_MAX))) return Event::diverged;
    if (!usable) return Event::none;
    const double level = std::log(error * parts<T> / usable + 1e-30f),
                 share = 1.0 / ++state.batches;
    const double spread = std::max(state.spread, 0.2);
    state.spread = spread + (std::min(std::abs(level - state.fast), 3 * spread) - spread) / 64;
    state.fast += (level - state.fast) * std::max(share, 1.0 / 4);
    state.medium += (level - state.medium) * std::max(share, 1.0 / 64);
    state.slow += (level - state.slow) * std::max(share, 1.0 / 512);
    const bool changed = std::abs(state.fast - state.medium) > 3.5 * spread ||
                         std::abs(state.medium - state.slow) > 0.65 * spread;
    return state.armed && changed ? Event::changed : Event::none;
}

template <class Recursion, class T>
HWY_NOINLINE std::size_t drive(const Job<T>& job)
{
    Recursion neuron{{job}};
    State& state = neuron.state;
    state.event = Event::none;
    std::size_t column = job.column;
    for (const std::size_t last = column + job.output.size();
         column < last && state.event == Event::none;) {
        const std::size_t end = std::min(last, column + batch - state.count % batch);
        neuron.run(column, end);
        state.count += end - column;
        column = end;
        if (state.count % batch == 0)
            state.event = watch(state, neuron.targets + end - batch, neuron.outputs + end - batch);
    }
    neuron.finish();
    *job.state.data = state;

    const float deviation = state.deviation,
                offset[] = {float(state.offset.real()), float(state.offset.imag())};
    const float* HWY_RESTRICT const scaled = floats(neuron.outputs + job.column);
    float* HWY_RESTRICT const output = floats(job.output.data);
    for (std::size_t k = 0; k < column - job.column; ++k)
        for (std::size_t p = 0; p < parts<T>; ++p) {
            const float value = scaled[k * parts<T> + p] * deviation + offset[p];
            output[k * parts<T> + p] = std::abs(value) <= FLT_MAX ? value : 0;
        }
    return column - job.column;
}

template <class T>
std::size_t adapt(const Job<T>& job)
{
    const std::size_t terms = job.weights.size(), depth = job.state->num_feedback;
    switch (job.state->recursion) {
    case Recursion::gathered:
        return drive<Gathered<T>>(job);
    case Recursion::feedforward:
        require(job.memory.size() == terms * parts<T>, "the memory must hold the weights");
        return terms <= 8 ? drive<Feedforward<T, 4>>(job) : drive<Feedforward<T, 16>>(job);
    case Recursion::recurrent:
        require(depth >= 1 && depth <= terms &&
                    job.memory.size() == terms * parts<T> * (1 + depth * parts<T>),
                "the memory must hold a gradient and the sensitivities of each output fed back");
        return drive<Recurrent<T>>(job);
    case Recursion::least_squares:
        require(job.memory.size() == terms * terms * parts<T>,
                "the memory must hold a square matrix");
        return drive<LeastSquares<T>>(job);
    }
    throw std::invalid_argument("there is no such recursion");
}

std::size_t adapt_real(const Job<float>& job) { return adapt(job); }
std::size_t adapt_complex(const Job<Complex>& job) { return adapt(job); }

} // namespace lerbf::neuron::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lerbf::neuron {

HWY_EXPORT(adapt_real);
HWY_EXPORT(adapt_complex);

template <class T>
std::size_t adapt_neuron(Span<T, 2> tape, Span<const std::int64_t> offsets, Span<T> weights,
                         Span<double> memory, Record<State> state, std::size_t column,
                         Span<T> output, Span<T, 2> trajectory)
{
    require(weights.size() > 0 && offsets.size() == weights.size(), "each weight needs one offset");
    require((state->count | state->age | state->batches) >> 62 == 0, "a counter is out of range");
    require(column >= batch && column < tape.shape[1], "the tape must have a batch of history");
    require_on_tape(tape, offsets, column - batch, column + output.size() + batch);
    require(trajectory.shape[0] == 0 ||
                (trajectory.shape[0] == output.size() && trajectory.shape[1] == weights.size()),
            "the trajectory must have no rows, or one row of weights a sample");
    if (output.size() == 0) return 0;
    const Job<T> job{tape, offsets, weights, memory, state, column, output, trajectory};
    if constexpr (parts<T> == 1)
        return HWY_DYNAMIC_DISPATCH(adapt_real)(job);
    else
        return HWY_DYNAMIC_DISPATCH(adapt_complex)(job);
}

template decltype(adapt_neuron<float>) adapt_neuron<float>;
template decltype(adapt_neuron<Complex>) adapt_neuron<Complex>;

} // namespace lerbf::neuron
#endif
