// GEMV with int4 weights that have a prepacked copy: what a language model spends each decode step on. x86 only.
//
// A channel is a row of the weights, and K is divided into blocks of 32. For each channel it computes
//
//     sum over blocks of  w_scale * (x_scale * sum(w * q) - w_offset * sum(x))
//
// where w is a stored weight, and q is an activation quantized to int16 with the block's x_scale.
//
// 1. The first call makes the copy. It interleaves strips of two vectors' worth of channels, so that each channel has a
//    32-bit lane, which holds 8 weights. For each block, a strip has four such pairs of vectors, then an fp16 scale for
//    each channel, and then an fp16 offset for each if the weights have any. The CPU multiplies unsigned by signed
//    bytes, so signed weights are stored plus 8, and that counts as a further offset.
// 2. Each call quantizes the activations, and splits each q into two signed bytes: q = 256 * high + low.
// 3. The threads share the strips. A mask and a shift unpack a lane to 2 times 4 bytes, and vpdpbusd multiplies four by
//    four broadcast activations, once for `high` and once for `low`. No sum crosses lanes, and one multiplication
//    applies the scales of a vector of channels. That takes a third of the instructions of gemv_affine.cpp.
// 4. `is_above_noise` checks that int16 lost no more than fp16 would have. If it did, the matmul is declined.
#include <algorithm>
#include <cmath>

#include "core/buffer.h"
#include "core/checked.h"
#include "core/half.h"
#include "core/made_once.h"
#include "core/thread_pool.h"
#include "kernels/decode.h"
#include "kernels/matmul/methods.h"
#include "kernels/matmul/noise_guard.h"
#include "kernels/matmul/read_ahead.h"
#include "kernels/prepack.h"
#include "kernels/squares.h"
#include "kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/matmul/gemv_int4.cpp"
#include <hwy/foreach_target.h>

#include "kernels/fp16-inl.h"

// Highway includes this file once for each instruction set, and these are defined only the first time.
#ifndef MILRUN_KERNELS_MATMUL_GEMV_INT4_CPP_TYPES
#define MILRUN_KERNELS_MATMUL_GEMV_INT4_CPP_TYPES
namespace milrun::kernels {
namespace {

/// The columns that share a scale, in the copy of the weights and in the activations.
constexpr int64_t kBlock = 32;

struct QuantizedRun {
  /// For each eight activations: the high and the low bytes of the even ones, then those of the odd ones.
  std::int32_t words[kBlock / 2];
  float scale;
  float sum;  ///< Of the activations, as they are after quantization.
};

/// Some successive strips of the copy.
struct Strips {
  const std::byte* bytes = nullptr;
  int64_t count = 0;
  int64_t blocks = 0;
  bool has_offsets = false;
  float shift = 0;  ///< What was added to the weights to make them unsigned.
};

struct Int4Kernels {
  int64_t channels = 0;  ///< In a strip. It is 0 on the instruction sets that have no such kernels.
  /// Returns false if a value is not finite.
  bool (*quantize)(const float* x, int64_t blocks, QuantizedRun* out) = nullptr;
  /// Adds to a sum for each channel.
  void (*add_dots)(const QuantizedRun* x, const Strips& strips, float* sums) = nullptr;
};

}  // namespace
}  // namespace milrun::kernels
#endif

HWY_BEFORE_NAMESPACE();
namespace milrun::kernels::HWY_NAMESPACE {

#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3
namespace {

using Floats = hn::ScalableTag<float>;
using Ints = hn::RebindToSigned<Floats>;
using Shorts = hn::Repartition<int16_t, Floats>;
constexpr int64_t kLanes = hn::MaxLanes(Floats());
constexpr int64_t kChannels = 2 * kLanes;

/// The largest activation of a block becomes this. With 128 more, it is still an int16.
constexpr float kLargest = 32600;

bool quantize_blocks(const float* x, int64_t blocks, QuantizedRun* out) {
  constexpr int kVectors = kBlock / kLanes;
  alignas(16) static constexpr uint8_t kOrder[] = {1, 5, 9, 13, 0, 4, 8, 12, 3, 7, 11, 15, 2, 6, 10, 14};
  const Floats d;
  const hn::Rebind<int16_t, Floats> shorts;
  const hn::Repartition<uint8_t, decltype(shorts)> bytes;
  auto squares = hn::Zero(d);
  for (const QuantizedRun* end = out + blocks; out != end; ++out, x += kBlock) {
    auto top = hn::Set(d, 1e-30F);
#pragma GCC unroll 4
    for (int i = 0; i < kVectors; ++i) top = hn::Max(top, hn::Abs(hn::LoadU(d, x + i * kLanes)));
    top = hn::MaxOfLanes(d, top);
    const auto inverse = hn::Set(d, kLargest / hn::GetLane(top));
    auto sum = hn::Zero(d);
#pragma GCC unroll 4
    for (int i = 0; i < kVectors; ++i) {
      const auto value = hn::LoadU(d, x + i * kLanes);
      const auto whole = hn::Round(hn::Mul(value, inverse));
      squares = hn::MulAdd(value, value, squares);
      sum = hn::Add(sum, whole);
      // q = 256 * high + low with both signed, so high is the top byte of q + 128, and low is the bottom byte of q.
      const auto raised = hn::Add(hn::DemoteTo(shorts, hn::NearestInt(whole)), hn::Set(shorts, 128));
      const auto split = hn::BitCast(bytes, hn::Xor(raised, hn::Set(shorts, 128)));
      hn::StoreU(hn::TableLookupBytes(split, hn::LoadDup128(bytes, kOrder)), bytes,
                 reinterpret_cast<uint8_t*>(out->words + i * kLanes / 2));
    }
    out->scale = hn::GetLane(top) * (1 / kLargest);
    out->sum = hn::GetLane(hn::SumOfLanes(d, sum)) * out->scale;
  }
  return hn::AllTrue(d, hn::IsFinite(squares));
}

/// Without VNNI the sums are int16. A block adds 16 terms to each, of at most 15 * 128, so they cannot overflow.
template <bool kHasVnni>
HWY_INLINE void add_products(hn::Vec<Ints> weights, hn::Vec<Ints> activations, hn::Vec<Ints>& sums) {
  if constexpr (kHasVnni) {
    asm volatile("vpdpbusd %2, %1, %0" : "+v"(sums.raw) : "v"(weights.raw), "v"(activations.raw));
  } else {
    hn::Vec<Ints> products;
    asm volatile("vpmaddubsw %3, %2, %1\n\tvpaddw %1, %0, %0"
                 : "+v"(sums.raw), "=&v"(products.raw)
                 : "v"(weights.raw), "v"(activations.raw));
  }
}

template <bool kHasVnni>
HWY_INLINE hn::Vec<Ints> join(hn::Vec<Ints> high, hn::Vec<Ints> low) {
  if constexpr (kHasVnni) return hn::Add(hn::ShiftLeft<8>(high), low);
  const Shorts d;
  auto other = hn::Zero(Ints());
  const auto sum =
      hn::ReorderWidenMulAccumulate(Ints(), hn::BitCast(d, high), hn::Set(d, 256), hn::Zero(Ints()), other);
  return hn::ReorderWidenMulAccumulate(Ints(), hn::BitCast(d, low), hn::Set(d, 1), sum, other);
}

template <bool kHasVnni>
void add_dots(const QuantizedRun* row, const Strips& given, float* sums) {
  const Floats d;
  const Ints di;
  const Strips strips = given;
  constexpr int64_t kCacheLineWords = 16;
  // What memory delivers in about twice its latency. Prefetching saves a decode step of SmolLM2 13% of its time.
  constexpr int64_t kWordsAhead = 2048;
  const auto nibbles = hn::Set(di, 0x0F0F0F0F);
  const auto* words = reinterpret_cast<const int32_t*>(strips.bytes);
  for (int64_t strip = 0; strip < strips.count; ++strip, sums += kChannels) {
    hn::Vec<Floats> totals[2] = {hn::LoadU(d, sums), hn::LoadU(d, sums + kLanes)};
    for (const QuantizedRun* x = row; x != row + strips.blocks; ++x) {
      hn::Vec<Ints> high[2] = {hn::Zero(di), hn::Zero(di)};
      hn::Vec<Ints> low[2] = {hn::Zero(di), hn::Zero(di)};
#pragma GCC unroll 9
      for (int64_t word = 0; word < 4 * kChannels + kLanes; word += kCacheLineWords)
        __builtin_prefetch(words + kWordsAhead + word);
#pragma GCC unroll 4
      for (int part = 0; part < 4; ++part, words += kChannels) {
        const hn::Vec<Ints> packed[2] = {hn::Load(di, words), hn::Load(di, words + kLanes)};
#pragma GCC unroll 4
        for (int i = 0; i < 4; ++i) {
          const int half = i % 2;
          const auto weights = hn::And(i < 2 ? packed[half] : hn::ShiftRight<4>(packed[half]), nibbles);
          add_products<kHasVnni>(weights, hn::Set(di, x->words[4 * part + i / 2 * 2]), high[half]);
          add_products<kHasVnni>(weights, hn::Set(di, x->words[4 * part + i / 2 * 2 + 1]), low[half]);
        }
      }
      const auto* fp16 = reinterpret_cast<const uint16_t*>(words);
      const auto sum = hn::Set(d, x->sum);
      const auto added = hn::Mul(sum, hn::Set(d, strips.shift));
#pragma GCC unroll 2
      for (int half = 0; half < 2; ++half) {
        auto dot = hn::MulSub(hn::ConvertTo(d, join<kHasVnni>(high[half], low[half])), hn::Set(d, x->scale), added);
        if (strips.has_offsets) dot = hn::NegMulAdd(load_fp16(d, fp16 + kChannels + half * kLanes), sum, dot);
        totals[half] = hn::MulAdd(dot, load_fp16(d, fp16 + half * kLanes), totals[half]);
      }
      words += strips.has_offsets ? kChannels : kLanes;
    }
    hn::StoreU(totals[0], d, sums);
    hn::StoreU(totals[1], d, sums + kLanes);
  }
}

Int4Kernels choose_kernels() {
#if HWY_TARGET == HWY_AVX3
  if (has_avx512_vnni()) return {kChannels, &quantize_blocks, &add_dots<true>};
#endif
  return {kChannels, &quantize_blocks, &add_dots<false>};
}

}  // namespace

const Int4Kernels* target_int4_kernels() { return &made_once<choose_kernels>(); }
#else
const Int4Kernels* target_int4_kernels() {
  static constexpr Int4Kernels kNone;
  return &kNone;
}
#endif

}  // namespace milrun::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace milrun::kernels {
namespace {

HWY_EXPORT(target_int4_kernels);

const Int4Kernels& int4_kernels() { return *HWY_DYNAMIC_DISPATCH(target_int4_kernels)(); }

constexpr int64_t kBlockWeightWords = kBlock / 8;

struct Int4Copy {
  int64_t strip_channels = 0;
  int64_t strip_bytes = 0;
  Strips strips;
  std::shared_ptr<std::byte> memory;
  float most_unused = 0;
  bool has_integer_channels = false;
};

/// The check on noise reads Equalization::for_activations, and the sum of its squares in each block. Both follow the
/// strips in the copy, where they are prefetched with the last weights. That saves a decode step of SmolLM2 2%.
int64_t check_bytes(int64_t k_size) { return (k_size + k_size / kBlock) * int64_t{sizeof(float)}; }

/// For one channel: the weights, a scale, and perhaps an offset.
int64_t block_bytes(const Affine& affine) { return kBlock / 2 + (affine.offset ? 4 : 2); }

/// Writes a channel's scales or offsets, as one fp16 for each block. A stored entry may cover several blocks or
/// channels.
void spread(const Constant& entries, const Shape& weights, int64_t channel, int64_t blocks, std::byte* out,
            int64_t stride) {
  const int64_t count = entries.shape[1];
  thread_local Buffer scratch;
  auto* values = scratch.reserve_for<float>(count);
  decode_floats(entries, channel / (weights[0] / entries.shape[0]) * count, count, values);
  for (int64_t i = 0, each = blocks / count; i < count; ++i) {
    const uint16_t half = float_to_half(values[i]);
    for (int64_t j = 0; j < each; ++j, out += stride) *reinterpret_cast<uint16_t*>(out) = half;
  }
}

void fill_strip(const Constant& weights, const Int4Copy& copy, Range channels, std::byte* out) {
  const Affine& affine = *weights.as<Affine>();
  const int64_t width = copy.strip_channels;
  const int64_t blocks = copy.strips.blocks;
  const int64_t stride = copy.strip_bytes / blocks;
  const int64_t channel_words = blocks * kBlockWeightWords;
  thread_local Buffer scratch;
  auto* across = scratch.reserve_for<Word>(channel_words * width);
  if (channels.count < width) std::fill_n(out, copy.strip_bytes, std::byte{});
  transpose(reinterpret_cast<const float*>(affine.data->as<Dense>()->bytes.data()) + channels.first * channel_words,
            channel_words, channels.count, channel_words, reinterpret_cast<float*>(across), width);
  const Word flips = copy.strips.shift != 0 ? 0x88888888 : 0;
  for (int64_t block = 0; block < blocks; ++block, across += kBlockWeightWords * width) {
    std::transform(across, across + kBlockWeightWords * width, reinterpret_cast<Word*>(out + block * stride),
                   [flips](Word word) { return word ^ flips; });
  }
  for (int64_t i = 0; i < channels.count; ++i) {
    std::byte* scales = out + width * kBlock / 2 + 2 * i;
    spread(*affine.scale, weights.shape, channels.first + i, blocks, scales, stride);
    if (affine.offset) spread(*affine.offset, weights.shape, channels.first + i, blocks, scales + 2 * width, stride);
  }
}

Int4Copy make_copy(const Context& context, const Matmul& problem, int64_t strip_channels) {
  const Constant& weights = *problem.b.stored;
  const Affine& affine = *weights.as<Affine>();
  const int64_t blocks = problem.k / kBlock;
  Int4Copy copy{.strip_channels = strip_channels,
                .strip_bytes = strip_channels * blocks * block_bytes(affine),
                .strips = {.count = ceil_div(problem.n, strip_channels),
                           .blocks = blocks,
                           .has_offsets = affine.offset != nullptr,
                           .shift = is_signed_integer(affine.data->dtype) ? 8.0F : 0.0F}};
  const int64_t bytes = copy.strips.count * copy.strip_bytes;
  const std::shared_ptr<std::byte> memory = allocate_prepacked(bytes + check_bytes(problem.k));
  parallel_for(context.threads, copy.strips.count, [&](int64_t strip) {
    const int64_t channel = strip * strip_channels;
    fill_strip(weights, copy, {channel, std::min(strip_channels, problem.n - channel)},
               memory.get() + strip * copy.strip_bytes);
  });
  const Equalization& equalization = equalization_of(context, problem.b, problem.n, problem.k);
  copy.most_unused = equalization.most_unused;
  copy.has_integer_channels = !equalization.integer_channels.empty();
  float* powers = std::ranges::copy(equalization.for_activations, reinterpret_cast<float*>(memory.get() + bytes)).out;
  for (int64_t block = 0; block < blocks; ++block)
    powers[block] = static_cast<float>(sum_of_squares(&equalization.for_activations[block * kBlock], kBlock));
  copy.memory = memory;
  copy.strips.bytes = copy.memory.get();
  return copy;
}

/// Quantizing adds a twelfth of the squared scale to the variance of each activation, and equalization would multiply
/// that by the mean square of its column of weights.
bool keeps_accuracy(const float* x, const QuantizedRun* quantized, const Int4Copy& copy) {
  const int64_t k_size = copy.strips.blocks * kBlock;
  const std::span rms(reinterpret_cast<const float*>(copy.strips.bytes + copy.strips.count * copy.strip_bytes), k_size);
  const float* powers = rms.data() + k_size;
  float noise = 0;
  for (int64_t block = 0; block < copy.strips.blocks; ++block)
    noise += quantized[block].scale * quantized[block].scale * powers[block];
  return is_above_noise(x, rms, copy.most_unused, noise / static_cast<float>(12 * k_size));
}

}  // namespace

int64_t gemv_int4_bytes(const Constant& weights) {
  const Affine* affine = weights.as<Affine>();
  const Shape& shape = weights.shape;
  if (affine == nullptr || shape.rank() < 2 || shape.count() == 0 || int4_kernels().channels == 0) return 0;
  const int64_t k_size = shape.count(1, shape.rank());
  // Wider scales and offsets would not fit in fp16.
  const auto fits = [](const ConstantPtr& entries) {
    return !entries || entries->dtype == DType::kFp16 || bits_of(entries->dtype) <= 8;
  };
  if (!suits_gemv_affine(Matrix::row_major(weights, 0, k_size), k_size) || bits_of(affine->data->dtype) != 4 ||
      k_size / affine->scale->shape[1] % kBlock != 0 || !fits(affine->scale) || !fits(affine->offset))
    return 0;
  return round_up(shape[0], int4_kernels().channels) * (k_size / kBlock) * block_bytes(*affine) + check_bytes(k_size);
}

bool suits_gemv_int4(const Matrix& weights, int64_t n, int64_t k) {
  const Constant* stored = weights.stored;
  return stored != nullptr && is_row_major(weights) && n == stored->shape[0] && n * k == stored->shape.count() &&
         may_prepack(*stored, Prepack::kInt4Gemv) && int4_kernels().channels > 0;
}

bool gemv_int4(const Context& context, const Gemv& gemv) {
  const Matmul& problem = gemv.problem;
  const Int4Kernels& kernels = int4_kernels();
  const Int4Copy& copy =
      problem.b.stored->derived.get<Int4Copy>([&] { return make_copy(context, problem, kernels.channels); });
  if (copy.strip_channels != kernels.channels || copy.has_integer_channels) return false;

  const int64_t blocks = copy.strips.blocks;
  thread_local Buffer scratch;
  auto* quantized = scratch.reserve_for<QuantizedRun>(problem.m * blocks);
  for (int64_t i = 0; i < problem.m; ++i) {
    if (!kernels.quantize(gemv.x + i * gemv.x_stride, blocks, quantized + i * blocks)) return false;
  }

  // A thread that has read ahead finishes its share early, and takes pieces of another's.
  constexpr int64_t kMostChannels = 512;
  constexpr int64_t kPieceBytes = 32 << 10;
  const int64_t strips = copy.strips.count;
  const int threads = threads_for(context, 4 * problem.n * problem.k);
  const int64_t per_piece = std::clamp<int64_t>(kPieceBytes / copy.strip_bytes, 1, kMostChannels / kernels.channels);
  const int64_t share = ceil_div(strips, per_piece * threads);
  const int64_t pieces = share * threads;
  const auto start_of = [&](int64_t piece) { return strips * piece / pieces; };
  bool is_accurate = true;
  parallel_for(threads, pieces, [&](int64_t piece) {
    Strips part = copy.strips;
    const int64_t first = start_of(piece);
    part.bytes += first * copy.strip_bytes;
    part.count = start_of(piece + 1) - first;

    if (threads > 1 && piece % share == 0)
      note_reading({part.bytes, static_cast<size_t>((start_of(piece + share) - first) * copy.strip_bytes)});
    if (part.count == 0) return;
    const int64_t column = first * kernels.channels;
    const Tile tile{0, problem.m, column, std::min(part.count * kernels.channels, problem.n - column)};
    float sums[kMaxGemvRows * kMostChannels];
    start_sums(problem, tile, sums, kMostChannels);
    for (int64_t i = 0; i < problem.m; ++i) {
      std::fill(sums + i * kMostChannels + tile.columns, sums + i * kMostChannels + part.count * kernels.channels,
                0.0F);
      kernels.add_dots(quantized + i * blocks, part, sums + i * kMostChannels);
    }
    store_sums(problem, gemv.is_swapped, tile, sums, kMostChannels);
    // The task with the last strip checks the noise, while the other threads still multiply.
    for (int64_t i = 0; i < problem.m && first + part.count == strips; ++i)
      is_accurate = is_accurate && keeps_accuracy(gemv.x + i * gemv.x_stride, quantized + i * blocks, copy);
  });
  return is_accurate;
}

}  // namespace milrun::kernels
#endif
