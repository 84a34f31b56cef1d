// Gradient descent without feedback: gathered over a batch, or sample by sample.
#if defined(LERBF_NEURON_FEEDFORWARD_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef LERBF_NEURON_FEEDFORWARD_INL_H
#undef LERBF_NEURON_FEEDFORWARD_INL_H
#else
#define LERBF_NEURON_FEEDFORWARD_INL_H
#endif

#include "neuron_rules-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lerbf::neuron::HWY_NAMESPACE {

// Vectors run across time, over complex samples as they lie. The whole batch is worked out however
// little of it has come, so that no result depends on where a chunk ends.
template <class T>
struct Gathered : Neuron<T> {
    using D = hn::ScalableTag<float>;
    using V = hn::Vec<D>;
    static constexpr D d{};
    static constexpr std::size_t lanes = hn::MaxLanes(d), width = batch * parts<T>;
    static constexpr std::size_t unroll = std::min<std::size_t>(width / lanes, 4);

    void run(std::size_t begin, std::size_t end)
    {
        const std::size_t first = begin - this->state.count % batch;
        HWY_ALIGN float nets[parts<T>][width], norms[width], slopes[width];
        filter(first, nets, norms);
        if constexpr (parts<T> == 2)
            for (std::size_t i = 0; i < width; i += 2) {
                nets[0][i] -= nets[1][i + 1];
                nets[0][i + 1] += nets[1][i];
            }
        for (std::size_t i = 0; i < width; i += lanes) {
            V slope;
            const V output = this->activation.apply(d, hn::Load(d, nets[0] + i), slope);
            hn::StoreU(output, d, floats(this->outputs + first) + i);
            hn::Store(slope, d, slopes + i);
        }
        for (std::size_t k = begin; this->tracing && k < end; ++k) this->trace(k);
        this->state.age += end - begin;
        if (end == first + batch && this->state.learning) update(first, norms, slopes);
    }

    // Sums the terms by each part of the weights, and sums their squares.
    HWY_INLINE void filter(std::size_t first, float (*nets)[width], float* norms) const
    {
        for (std::size_t i = 0; i < width; i += unroll * lanes) {
            V sums[parts<T> + 1][unroll];
            for (auto& row : sums)
                for (V& vector : row) vector = hn::Zero(d);
            for (std::size_t t = 0; t < this->terms; ++t) {
                const float *term = floats(this->term(t, first)) + i,
                            *weight = floats(this->weights + t);
                for (std::size_t j = 0; j < unroll; ++j) {
                    const V x = hn::LoadU(d, term + j * lanes);
                    for (std::size_t p = 0; p < parts<T>; ++p)
                        sums[p][j] = hn::MulAdd(hn::Set(d, weight[p]), x, sums[p][j]);
                    sums[parts<T>][j] = hn::MulAdd(x, x, sums[parts<T>][j]);
                }
            }
            for (std::size_t p = 0; p <= parts<T>; ++p)
                for (std::size_t j = 0; j < unroll; ++j)
                    hn::Store(sums[p][j], d, (p < parts<T> ? nets[p] : norms) + i + j * lanes);
        }
    }

    HWY_INLINE void update(std::size_t first, float* energies, const float* slopes)
    {
        for (std::size_t i = 0; i < width; i += parts<T>) {
            const std::size_t j = i + parts<T> - 1;
            const float steepness = (slopes[i] * slopes[i] + slopes[j] * slopes[j]) * 0.5f;
            const float norm = parts<T> == 2 ? energies[i] + energies[j] : energies[i];
            energies[i] = energies[j] = steepness * norm;
        }
        HWY_ALIGN float pulls[parts<T>][width];
        const V step = hn::Set(d, annealed_step(this->state));
        const V ceiling = hn::Set(d, float(this->state.ceiling));
        const V regularization = hn::Set(d, float(this->state.regularization));
        for (std::size_t i = 0; i < width; i += lanes) {
            const V target = hn::LoadU(d, floats(this->targets + first) + i);
            const V error = target - hn::LoadU(d, floats(this->outputs + first) + i);
            const V energy = hn::Load(d, energies + i);
            const V rate = this->state.rule == Rule::normalized ? step / (energy + regularization)
                                                                : hn::Min(step, ceiling / energy);
            const V pull = rate * error * hn::Load(d, slopes + i);
            hn::Store(hn::IfThenElseZero(target == target, pull), d, pulls[0] + i);
        }
        if constexpr (parts<T> == 2)
            for (std::size_t i = 0; i < width; i += 2) {
                pulls[1][i] = pulls[0][i + 1];
                pulls[1][i + 1] = -pulls[0][i];
            }
        for (std::size_t t = 0; t < this->terms; ++t) {
            const float* term = floats(this->term(t, first));
            V sums[parts<T>];
            for (V& vector : sums) vector = hn::Zero(d);
            for (std::size_t i = 0; i < width; i += lanes)
                for (std::size_t p = 0; p < parts<T>; ++p)
                    sums[p] =
                        hn::MulAdd(hn::Load(d, pulls[p] + i), hn::LoadU(d, term + i), sums[p]);
            for (std::size_t p = 0; p < parts<T>; ++p)
                floats(this->weights + t)[p] += sum(d, sums[p]);
        }
    }

    void finish() {}
};

// Vectors run across the terms. The weights lag one update, which is made up for exactly by
// w(k).u(k) = w(k-1).u(k) + g(k-1) conj(u(k-1)).u(k), so that no long sum waits for the last error.
template <class T, std::size_t MaxLanes>
struct Feedforward : Neuron<T> {
    using D = hn::CappedTag<float, MaxLanes>;
    using V = hn::Vec<D>;
    static constexpr D d{};
    static constexpr std::size_t lanes = hn::MaxLanes(d);

    // Each row holds its real parts and then its imaginary parts, padded with zeros.
    const std::size_t padded = hwy::RoundUpTo(this->terms, lanes), stride = padded * parts<T>;
    std::vector<float> storage = std::vector<float>((batch + 3) * stride);
    float* const lagging = storage.data();
    float* const rows = lagging + stride;
    std::size_t last_row = 0;

    explicit Feedforward(const Job<T>& job) : Neuron<T>{job}
    {
        for (std::size_t i = 0; i < job.memory.size(); ++i)
            lagging[place(i)] = this->state.last_rate ? job.memory[i] : floats(this->weights)[i];
    }

    std::size_t place(std::size_t i) const { return i / parts<T> + i % parts<T> * padded; }

    HWY_INLINE T read(const float* row, std::size_t t) const
    {
        return join<T>(row[t], row[t + stride - padded]);
    }

    void run(std::size_t begin, std::size_t end)
    {
        last_row = end - begin;
        for (std::size_t t = 0; t < this->terms; ++t) {
            const float* term = floats(this->term(t, begin - 1));
            float* cell = rows + t;
#pragma GCC unroll 4
            for (std::size_t k = 0; k <= last_row; ++k, cell += stride)
                for (std::size_t p = 0; p < parts<T>; ++p) cell[p * padded] = *term++;
        }
        State state = this->state;
        const Activation activation = this->activation;
        T gradient = join<T, float>(state.last_gradient.real(), state.last_gradient.imag());
        float rate = state.last_rate;
        for (std::size_t k = begin; k < end; ++k, ++state.age) {
            const T pull = rate * gradient;
            const auto [stale, overlap, norm] = sweep(rows + (k - begin) * stride, pull);
            T slope;
            const T output = this->outputs[k] =
                activation(stale + gradient * (rate * overlap), slope);
            for (std::size_t t = 0; this->tracing && t < this->terms; ++t)
                this->job.trajectory.row(k - this->job.column)[t] = read(lagging, t);
            if (!this->learns_from(k)) {
                gradient = rate = 0;
                continue;
            }
            const T error = this->targets[k] - output, along_last = gradient * overlap;
            gradient = times_each_part(error, slope);
            rate =
                learning_rate(state, inner(error, error), inner(slope, slope) * (norm / parts<T>),
                              inner(gradient, along_last));
        }
        state.last_gradient = gradient;
        state.last_rate = rate;
        this->state = state;
    }

    struct Sums {
        T stale, overlap;
        float norm;
    };

    // Takes the sums for the row after `last`, and moves the weights along `last`.
    HWY_INLINE Sums sweep(const float* last, T pull)
    {
        const V g = hn::Set(d, std::real(pull));
        V stale = hn::Zero(d), overlap = stale, norm = stale, stale_i = stale, overlap_i = stale;
        std::size_t t = 0;
        do {
            const V v = hn::LoadU(d, last + t), u = hn::LoadU(d, last + stride + t);
            const V w = hn::LoadU(d, lagging + t);
            V moved = hn::MulAdd(g, v, w);
            stale = hn::MulAdd(w, u, stale);
            overlap = hn::MulAdd(v, u, overlap);
            norm = hn::MulAdd(u, u, norm);
            if constexpr (parts<T> == 2) {
                const std::size_t i = t + padded;
                const V vi = hn::LoadU(d, last + i), ui = hn::LoadU(d, last + stride + i);
                const V wi = hn::LoadU(d, lagging + i), gi = hn::Set(d, pull.imag());
                stale = hn::NegMulAdd(wi, ui, stale);
                stale_i = stale_i + hn::MulAdd(w, ui, wi * u);
                overlap = hn::MulAdd(vi, ui, overlap);
                overlap_i = overlap_i + hn::NegMulAdd(vi, u, v * ui);
                norm = hn::MulAdd(ui, ui, norm);
                moved = hn::MulAdd(gi, vi, moved);
                hn::StoreU(hn::NegMulAdd(g, vi, hn::MulAdd(gi, v, wi)), d, lagging + i);
            }
            hn::StoreU(moved, d, lagging + t);
        } while ((t += lanes) < padded);
        return {join<T>(sum(d, stale), sum(d, stale_i)),
                join<T>(sum(d, overlap), sum(d, overlap_i)), sum(d, norm)};
    }

    void finish()
    {
        const std::complex<double> pull = this->state.last_rate * this->state.last_gradient;
        const Span<double> memory = this->job.memory;
        for (std::size_t i = 0; i < memory.size(); ++i) memory[i] = lagging[place(i)];
        sweep(rows + last_row * stride, join<T, float>(pull.real(), pull.imag()));
        for (std::size_t t = 0; t < this->terms; ++t) this->weights[t] = read(lagging, t);
    }
};

} // namespace lerbf::neuron::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
