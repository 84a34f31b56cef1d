// The checks that keep the equalizers' kernels inside their arrays.
#include "lerbf/equalizers.h"

namespace lerbf {

Estimate::Estimate(const EstimateArrays& arrays)
{
    std::tie(channel, gains, taps, variances, whitener, prefilter, weights, target) = arrays;
    require(taps.shape[0] == 3 && length() - 1 < kMaxTaps && branches() - 1 < 2 &&
                variances.size() == length() && target.size() == kMaxTarget &&
                weights.shape[0] - 1 < 2 &&
                weights.has_shape({weights.shape[0], branches(), kMaxWindow}),
            "the estimate's arrays do not match its sizes");
    const Prefilter& filter = *prefilter.data;
    require(0 <= filter.first && filter.first < filter.last && filter.last <= filter.window &&
                std::size_t(filter.window) <= kMaxWindow &&
                std::size_t(filter.length - 1) < kMaxTarget &&
                std::abs(double(filter.lead)) <= kMaxLead,
            "the prefilter is out of range");
    require(filter.kind != kDfe || (filter.lead >= 0 && filter.lead < filter.window &&
                                    whitener.size() - 1 <= filter.lead * branches()),
            "the whitener does not fit the prefilter");
}

Job::Job(const StreamArrays& stream_arrays, const EstimateArrays& estimate_arrays,
         const BurstArrays& burst, Span<float, 2> items, Span<float, 2> llrs, bool learn)
    : stream(stream_arrays), estimate(estimate_arrays), items(items), llrs(llrs), learn(learn)
{
    std::tie(progress, tracker, lock, metric, points, priors, offsets, rows, symbols, labels, heard,
             posteriors) = burst;
    const std::size_t parts = stream.parts();
    require(estimate.weights.shape[0] == parts && order() - 2 < kMaxOrder - 1 &&
                points.has_shape({2, parts, order()}) && priors.shape[1] == order() &&
                offsets.has_shape({parts, priors.shape[0]}) &&
                rows.has_shape({parts, estimate.branches(), kHistory}) &&
                symbols.has_shape({parts, kHistory}) && labels.size() == kHistory &&
                heard.has_shape({parts, kRing}) && posteriors.has_shape({order(), kRing}),
            "the burst's arrays do not match its sizes");
    require(std::all_of(labels.data, labels.data + kHistory,
                        [&](auto label) { return label < order(); }),
            "a label is out of range");
    const std::int64_t run = kRun, searched = stream.tuner.symbol, emitted = progress->emitted;
    require(searched % run == 0 && emitted % run == 0 && progress->started % run == 0 &&
                progress->until % run == 0 && progress->started <= searched &&
                searched - emitted <= run,
            "the progress is out of step with the tuner");
    require(items.shape[1] == parts && llrs.shape[0] == items.shape[0] && llrs.shape[1] <= 6 &&
                progress->until - emitted + run <= std::int64_t(items.shape[0]),
            "the outputs must have room for a run beyond `until`");
}

} // namespace lerbf
