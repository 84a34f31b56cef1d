// The twins of python/lerbf/kernels/random.py.
#include <algorithm>

#include "lerbf/testbed.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "random.cc"
#include <hwy/foreach_target.h>

#include <hwy/contrib/math/math-inl.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace lerbf::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

constexpr hn::ScalableTag<std::uint32_t> du;
constexpr hn::ScalableTag<std::int32_t> di;
constexpr hn::ScalableTag<float> df;
constexpr std::size_t lanes = hn::MaxLanes(du);
constexpr std::size_t row = 64, group = 4 * row;
using Words = hn::Vec<decltype(du)>;

template <int Bits>
HWY_INLINE void mix(Words& sum, Words& turned)
{
    sum = hn::Add(sum, turned);
    turned = hn::Xor(hn::RotateRight<32 - Bits>(turned), sum);
}

// Threefry-4x32 with 13 rounds.
void draw_group(const std::uint32_t* key, std::uint64_t index, std::uint32_t* HWY_RESTRICT words)
{
    const std::uint32_t keys[5] = {key[0], key[1], key[2], key[3],
                                   0x1BD11BDA ^ key[0] ^ key[1] ^ key[2] ^ key[3]};
    const std::uint64_t counter = index * row;
    for (std::size_t column = 0; column < row; column += lanes) {
        Words a = hn::Add(hn::Iota(du, 0), hn::Set(du, std::uint32_t(counter + column)));
        Words b = hn::Set(du, std::uint32_t(counter >> 32)), c = hn::Zero(du), d = hn::Zero(du);
        const auto inject = [&](std::uint32_t turn) HWY_ATTR {
            a = hn::Add(a, hn::Set(du, keys[turn % 5]));
            b = hn::Add(b, hn::Set(du, keys[(turn + 1) % 5]));
            c = hn::Add(c, hn::Set(du, keys[(turn + 2) % 5]));
            d = hn::Add(d, hn::Set(du, keys[(turn + 3) % 5] + turn));
        };
        inject(0);
        mix<10>(a, b), mix<26>(c, d), mix<11>(a, d), mix<21>(c, b);
        mix<13>(a, b), mix<27>(c, d), mix<23>(a, d), mix<5>(c, b);
        inject(1);
        mix<6>(a, b), mix<20>(c, d), mix<17>(a, d), mix<11>(c, b);
        mix<25>(a, b), mix<10>(c, d), mix<18>(a, d), mix<20>(c, b);
        inject(2);
        mix<10>(a, b), mix<26>(c, d), mix<11>(a, d), mix<21>(c, b);
        mix<13>(a, b), mix<27>(c, d), mix<23>(a, d), mix<5>(c, b);
        inject(3);
        mix<6>(a, b), mix<20>(c, d);
        hn::StoreU(a, du, words + column);
        hn::StoreU(b, du, words + row + column);
        hn::StoreU(c, du, words + 2 * row + column);
        hn::StoreU(d, du, words + 3 * row + column);
    }
}

// Call use(words, start, done, count) on each group that holds a part of the stream's range.
template <class Use>
HWY_INLINE void for_each_group(RandomKey key, std::uint64_t first, std::size_t size, Use use)
{
    HWY_ALIGN std::uint32_t words[group];
    for (std::size_t done = 0; done < size;) {
        const std::size_t start = (first + done) % group;
        const std::size_t count = std::min(group - start, size - done);
        draw_group(key.data, (first + done) / group, words);
        use(words, start, done, count);
        done += count;
    }
}

HWY_INLINE auto to_float(Words words) { return hn::ConvertTo(df, hn::BitCast(di, words)); }

// The steps are separate loops so that the processor overlaps their long chains.
void box_muller(const std::uint32_t* words, float deviation, float* HWY_RESTRICT normals)
{
    constexpr std::size_t pairs = group / 2;
    HWY_ALIGN float radii[pairs];
    for (std::size_t k = 0; k < pairs; k += lanes) {
        const auto coarse = to_float(hn::ShiftRight<1>(hn::Load(du, words + k)));
        const auto fine = to_float(hn::And(hn::Load(du, words + pairs + k), hn::Set(du, 0x1FF)));
        const auto rest = hn::MulAdd(fine, hn::Set(df, 0x1p-40f), hn::Set(df, 0x1p-41f));
        hn::Store(hn::Log(df, hn::MulAdd(coarse, hn::Set(df, 0x1p-31f), rest)), df, radii + k);
    }
    for (std::size_t k = 0; k < pairs; k += lanes) {
        const auto square = hn::Abs(hn::Mul(hn::Load(df, radii + k), hn::Set(df, 2.0f)));
        const auto radius = hn::Mul(hn::Sqrt(square), hn::Set(df, deviation));
        const auto turns = to_float(hn::And(hn::Load(du, words + pairs + k), hn::Set(du, ~0x1FFu)));
        const auto angle = hn::Mul(turns, hn::Set(df, float(M_PI * 0x1p-31)));
        hn::Store(hn::Mul(radius, hn::Cos(df, angle)), df, normals + k);
        hn::Store(hn::Mul(radius, hn::Sin(df, angle)), df, normals + pairs + k);
    }
}

} // namespace

void DrawWords(RandomKey key, std::uint64_t first, Span<std::uint32_t> out)
{
    for_each_group(key, first, out.size(), [&](auto words, auto start, auto done, auto count) {
        std::copy_n(words + start, count, out.data + done);
    });
}

void AddGaussian(RandomKey key, std::uint64_t first, float deviation, Span<float> samples)
{
    const auto add = [&](auto words, auto start, auto done, auto count) HWY_ATTR {
        HWY_ALIGN float normals[group];
        box_muller(words, deviation, normals);
        for (std::size_t k = 0; k < count; ++k) samples[done + k] += normals[start + k];
    };
    for_each_group(key, first, samples.size(), add);
}

} // namespace lerbf::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lerbf {

HWY_EXPORT(DrawWords);
HWY_EXPORT(AddGaussian);

void draw_words(RandomKey key, std::uint64_t first, Span<std::uint32_t> words)
{
    require(key.size() == 4, "a key has four words");
    HWY_DYNAMIC_DISPATCH(DrawWords)(key, first, words);
}

void add_gaussian(RandomKey key, std::uint64_t first, float deviation, Span<float> samples)
{
    require(key.size() == 4, "a key has four words");
    HWY_DYNAMIC_DISPATCH(AddGaussian)(key, first, deviation, samples);
}

template <class T>
void draw_bursts(RandomKey key, std::uint64_t first, Span<const T> points, Span<const T> preamble,
                 std::uint64_t payload_length, std::uint64_t period, bool repeat, Span<T> symbols)
{
    const std::uint64_t known = preamble.size(), choices = points.size();
    require(choices > 0 && choices <= UINT32_MAX, "there must be points");
    require(period > 0 && known <= period && payload_length <= period - known,
            "the period must hold the preamble and the payload");
    std::uint32_t words[2048];
    for (std::size_t done = 0, count; done < symbols.size(); done += count) {
        const std::uint64_t place = (first + done) % period, left = symbols.size() - done;
        T* const out = symbols.data + done;
        if (place < known) {
            count = std::min(left, known - place);
            std::copy_n(preamble.data + place, count, out);
        } else if (place < known + payload_length) {
            const std::uint64_t burst = repeat ? 0 : (first + done) / period;
            const std::uint64_t room = std::size(words);
            count = std::min({left, known + payload_length - place, room});
            draw_words(key, burst * payload_length + place - known, {words, {count}});
            for (std::size_t k = 0; k < count; ++k) out[k] = points[words[k] * choices >> 32];
        } else {
            count = std::min(left, period - place);
            std::fill_n(out, count, T{});
        }
    }
}

template decltype(draw_bursts<float>) draw_bursts<float>;
template decltype(draw_bursts<std::complex<float>>) draw_bursts<std::complex<float>>;

} // namespace lerbf
#endif
