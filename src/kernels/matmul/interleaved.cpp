// Makes and uses the copy that interleaved_dots.h describes.
#include "kernels/matmul/interleaved.h"

#include <algorithm>
#include <cmath>

#include "core/buffer.h"
#include "core/checked.h"
#include "core/half.h"
#include "core/thread_pool.h"

#include "kernels/decode.h"
#include "kernels/matmul/balance.h"
#include "kernels/matmul/interleaved_dots.h"
#include "kernels/matmul/lasting_copy.h"
#include "kernels/matmul/methods.h"
#include "kernels/matmul/noise_guard.h"
#include "kernels/matmul/read_ahead.h"
#include "kernels/matmul/thin_affine.h"
#include "kernels/prepack.h"
#include "kernels/squares.h"

namespace milrun::kernels {
namespace {

constexpr int64_t kBlock = kInterleavedBlock;
constexpr int64_t kBlockWeightWords = kBlock / 8;

struct Copy {
  int64_t strip_lines = 0;
  int64_t strip_bytes = 0;
  InterleavedStrips strips;
  std::shared_ptr<std::byte> memory;
  float most_unused = 0;
  bool has_whole_lines = false;
};

/// Balance::for_activations follows the strips, and then the sum of its squares in each block. There they are fetched
/// with the last weights, and cost no cache miss of their own.
int64_t check_bytes(int64_t depth) { return (depth + depth / kBlock) * int64_t{sizeof(float)}; }

int64_t block_bytes(const Affine& affine) { return kBlock / 2 + (affine.offset ? 4 : 2); }

/// Writes one fp16 for each of the line's blocks.
void spread(const Constant& entries, const Shape& weights, int64_t line, int64_t blocks, std::byte* out,
            int64_t stride) {
  const int64_t count = entries.shape[1];
  thread_local Buffer scratch;
  auto* values = scratch.reserve_for<float>(count);
  decode_floats(entries, line / (weights[0] / entries.shape[0]) * count, count, values);
  for (int64_t i = 0, each = blocks / count; i < count; ++i) {
    const uint16_t half = float_to_half(values[i]);
    for (int64_t j = 0; j < each; ++j, out += stride) *reinterpret_cast<uint16_t*>(out) = half;
  }
}

void fill_strip(const Constant& weights, const Copy& copy, Range lines, std::byte* out) {
  const Affine& affine = *weights.as<Affine>();
  const int64_t width = copy.strip_lines;
  const int64_t blocks = copy.strips.blocks;
  const int64_t stride = copy.strip_bytes / blocks;
  const int64_t line_words = blocks * kBlockWeightWords;
  thread_local Buffer scratch;
  auto* across = scratch.reserve_for<Word>(line_words * width);
  if (lines.count < width) std::fill_n(out, copy.strip_bytes, std::byte{});
  transpose(reinterpret_cast<const float*>(affine.data->as<Dense>()->bytes.data()) + lines.first * line_words,
            line_words, lines.count, line_words, reinterpret_cast<float*>(across), width);
  const Word flips = copy.strips.shift != 0 ? 0x88888888 : 0;
  for (int64_t block = 0; block < blocks; ++block, across += kBlockWeightWords * width) {
    std::transform(across, across + kBlockWeightWords * width, reinterpret_cast<Word*>(out + block * stride),
                   [flips](Word word) { return word ^ flips; });
  }
  for (int64_t i = 0; i < lines.count; ++i) {
    std::byte* scales = out + width * kBlock / 2 + 2 * i;
    spread(*affine.scale, weights.shape, lines.first + i, blocks, scales, stride);
    if (affine.offset) spread(*affine.offset, weights.shape, lines.first + i, blocks, scales + 2 * width, stride);
  }
}

Copy make_copy(const Context& context, const Matmul& problem, int64_t strip_lines) {
  const Constant& weights = *problem.b.stored;
  const Affine& affine = *weights.as<Affine>();
  const int64_t blocks = problem.k / kBlock;
  Copy copy{strip_lines,
            strip_lines * blocks * block_bytes(affine),
            {nullptr, ceil_div(problem.n, strip_lines), blocks, affine.offset != nullptr,
             is_signed_integer(affine.data->dtype) ? 8.0F : 0.0F}};
  const int64_t bytes = copy.strips.count * copy.strip_bytes;
  const Buffer buffer(bytes + check_bytes(problem.k));
  parallel_for(context.threads, copy.strips.count, [&](int64_t strip) {
    const int64_t line = strip * strip_lines;
    fill_strip(weights, copy, {line, std::min(strip_lines, problem.n - line)},
               buffer.data() + strip * copy.strip_bytes);
  });
  const Balance& balance = balance_of(context, problem.b, problem.n, problem.k);
  copy.most_unused = balance.most_unused;
  copy.has_whole_lines = !balance.whole_lines.empty();
  float* powers = std::ranges::copy(balance.for_activations, reinterpret_cast<float*>(buffer.data() + bytes)).out;
  for (int64_t block = 0; block < blocks; ++block)
    powers[block] = static_cast<float>(sum_of_squares(&balance.for_activations[block * kBlock], kBlock));
  copy.memory = lasting_copy({buffer.data(), static_cast<size_t>(bytes + check_bytes(problem.k))});
  copy.strips.bytes = copy.memory.get();
  return copy;
}

bool keeps_accuracy(const float* x, const RoundedBlock* rounded, const Copy& copy) {
  const int64_t depth = copy.strips.blocks * kBlock;
  const std::span sizes(reinterpret_cast<const float*>(copy.strips.bytes + copy.strips.count * copy.strip_bytes),
                        depth);
  const float* powers = sizes.data() + depth;
  float noise = 0;
  for (int64_t block = 0; block < copy.strips.blocks; ++block)
    noise += rounded[block].step * rounded[block].step * powers[block];
  return is_above_noise(x, sizes, copy.most_unused, noise / static_cast<float>(12 * depth));
}

}  // namespace

int64_t interleaved_bytes(const Constant& weights) {
  const Affine* affine = weights.as<Affine>();
  const Shape& shape = weights.shape;
  if (affine == nullptr || shape.rank() < 2 || shape.count() == 0 || interleaved_kernels().lines == 0) return 0;
  const int64_t depth = shape.count(1, shape.rank());
  // Wider scales and offsets would not fit in fp16.
  const auto fits = [](const ConstantPtr& entries) {
    return !entries || entries->dtype == DType::kFp16 || bits_of(entries->dtype) <= 8;
  };
  if (!suits_gemv_affine(Matrix::row_major(weights, 0, depth), depth) || bits_of(affine->data->dtype) != 4 ||
      depth / affine->scale->shape[1] % kBlock != 0 || !fits(affine->scale) || !fits(affine->offset))
    return 0;
  return round_up(shape[0], interleaved_kernels().lines) * (depth / kBlock) * block_bytes(*affine) + check_bytes(depth);
}

bool suits_gemv_int4(const Matrix& weights, int64_t n, int64_t k) {
  const Constant* stored = weights.stored;
  return stored != nullptr && is_row_major(weights) && n == stored->shape[0] && n * k == stored->shape.count() &&
         may_prepack(*stored, Prepack::kInt4Gemv) && interleaved_kernels().lines > 0;
}

bool gemv_int4(const Context& context, const Gemv& gemv) {
  const Matmul& problem = gemv.problem;
  const InterleavedKernels& kernels = interleaved_kernels();
  const Copy* copy = &problem.b.stored->derived.get<Copy>([&] { return make_copy(context, problem, kernels.lines); });
  if (copy->strip_lines != kernels.lines || copy->has_whole_lines) return false;

  const int64_t blocks = copy->strips.blocks;
  thread_local Buffer scratch;
  auto* rounded = scratch.reserve_for<RoundedBlock>(problem.m * blocks);
  for (int64_t i = 0; i < problem.m; ++i) {
    if (!kernels.round(gemv.x + i * gemv.x_stride, blocks, rounded + i * blocks)) return false;
  }

  // A thread that has read ahead finishes its share early, and takes pieces of another's.
  constexpr int64_t kMostLines = 512;
  constexpr int64_t kPieceBytes = 32 << 10;
  const int64_t strips = copy->strips.count;
  const int threads = threads_for(context, 4 * problem.n * problem.k);
  const int64_t per_piece = std::clamp<int64_t>(kPieceBytes / copy->strip_bytes, 1, kMostLines / kernels.lines);
  const int64_t share = ceil_div(strips, per_piece * threads);
  const int64_t pieces = share * threads;
  const auto start_of = [&](int64_t piece) { return strips * piece / pieces; };
  bool is_accurate = true;
  parallel_for(threads, pieces, [&](int64_t piece) {
    InterleavedStrips part = copy->strips;
    const int64_t first = start_of(piece);
    part.bytes += first * copy->strip_bytes;
    part.count = start_of(piece + 1) - first;

    if (threads > 1 && piece % share == 0)
      note_reading({part.bytes, static_cast<size_t>((start_of(piece + share) - first) * copy->strip_bytes)});
    if (part.count == 0) return;
    const int64_t column = first * kernels.lines;
    const Tile tile{0, problem.m, column, std::min(part.count * kernels.lines, problem.n - column)};
    float sums[kMaxGemvRows * kMostLines];
    start_sums(problem, tile, sums, kMostLines);
    for (int64_t i = 0; i < problem.m; ++i) {
      std::fill(sums + i * kMostLines + tile.columns, sums + i * kMostLines + part.count * kernels.lines, 0.0F);
      kernels.add_dots(rounded + i * blocks, part, sums + i * kMostLines);
    }
    store_sums(problem, gemv.is_swapped, tile, sums, kMostLines);
    for (int64_t i = 0; i < problem.m && first + part.count == strips; ++i)
      is_accurate = is_accurate && keeps_accuracy(gemv.x + i * gemv.x_stride, rounded + i * blocks, *copy);
  });
  return is_accurate;
}

}  // namespace milrun::kernels
