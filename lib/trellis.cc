// Twin of lerbf/kernels/trellis.py.
#include "lerbf/equalizers.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "trellis.cc"
#include <hwy/foreach_target.h>

#include "recurrent-inl.h"
#include "viterbi-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lerbf::HWY_NAMESPACE {
namespace trellis {

template <bool Complex, template <bool> class Search>
void equalize(const Job& job, const SurvivorArrays& survivors)
{
    Run<Complex> run(job);
    Search<Complex> search(run, survivors);
    equalizing::Loop<Complex, Search<Complex>>(run, search).go();
}

} // namespace trellis

void EqualizeTrellis(const Job& job, const SurvivorArrays& survivors)
{
    using namespace trellis;
    const bool is_soft = std::get<0>(survivors)->is_soft;
    if (job.stream.parts() == 2)
        (is_soft ? equalize<true, Recurrent> : equalize<true, Viterbi>)(job, survivors);
    else
        (is_soft ? equalize<false, Recurrent> : equalize<false, Viterbi>)(job, survivors);
}

} // namespace lerbf::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lerbf {

HWY_EXPORT(EqualizeTrellis);

void equalize_trellis(StreamArrays stream, EstimateArrays estimate, BurstArrays burst,
                      SurvivorArrays survivors, Span<float, 2> symbols, Span<float, 2> llrs,
                      bool learn)
{
    const Job job(stream, estimate, burst, symbols, llrs, learn);
    const auto& [settings, table, scores, words, flows, alive] = survivors;
    const std::size_t bits = settings->bits, memory = settings->memory;
    require(bits - 1 < 6 && memory - 1 < 11 && bits * memory >= 4 && bits * (memory + 1) <= 12,
            "the trellis is out of range");
    const std::size_t states = std::size_t(1) << bits * memory, branches = states << bits;
    require(job.order() << bits * memory == branches &&
                table.has_shape({2 * job.stream.parts() + 2, branches}) &&
                scores.has_shape({2, states}) && words.has_shape({kRing, states}) &&
                alive.size() == kRing &&
                (!settings->is_soft || flows.has_shape({kRing, branches + 2 * states})),
            "the survivors' arrays do not match the trellis");
    HWY_DYNAMIC_DISPATCH(EqualizeTrellis)(job, survivors);
}

} // namespace lerbf
#endif
