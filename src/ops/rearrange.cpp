// The ops that trade space for depth or batch, and others that move elements by a fixed pattern.
#include <algorithm>

#include "core/thread_pool.h"
#include "kernels/copy.h"
#include "ops/moves.h"

namespace milrun::ops {
namespace {

constexpr Param kImages{"x", kTensor | kStrided};

int64_t divide_axis(const Shape& shape, int axis, int64_t divisor) {
  if (shape[axis] % divisor != 0) fail("axis {} of the shape {} is not a multiple of {}", axis, shape, divisor);
  return shape[axis] / divisor;
}

/// Where a pixel's place in its block goes in the number of its channel.
enum class BlockOrder : std::uint8_t { kAboveChannel, kBelowChannel };

/// Moves square blocks of pixels to or from the channel axis. The second parameter of `Op` is a block's side.
template <class Op, bool kToSpace, BlockOrder kOrder>
struct DepthShuffle {
  static constexpr Properties properties = kCopyProperties;

  static Types infer(const Call& call) {
    const Shape& x = shape_of_rank(call, "x", 4, 4);
    const int64_t side = positive_integer(call, Op::params[1].name);
    const DType dtype = call.type("x").dtype;
    if (kToSpace)
      return {{dtype, {x[0], divide_axis(x, 1, side * side), checked_mul(x[2], side), checked_mul(x[3], side)}}};
    return {{dtype, {x[0], checked_mul(x[1], side * side), divide_axis(x, 2, side), divide_axis(x, 3, side)}}};
  }

  static void copies(const Call& call, Outputs out, Copier& copier) {
    const int64_t side = call.integer(Op::params[1].name);
    const TensorRef& deep = kToSpace ? call.tensor("x") : out[0];
    const TensorRef& wide = kToSpace ? out[0] : call.tensor("x");
    const TensorType type{wide.dtype, {wide.shape[0], wide.shape[1], deep.shape[2], side, deep.shape[3], side}};
    const Shape& d = deep.strides;
    const Shape& w = wide.strides;
    const int64_t channel = kOrder == BlockOrder::kAboveChannel ? d[1] : d[1] * side * side;
    const int64_t pixel = kOrder == BlockOrder::kAboveChannel ? d[1] * wide.shape[1] : d[1];
    const TensorRef in_depth{type, {d[0], channel, d[2], pixel * side, d[3], pixel}, deep.data};
    const TensorRef in_space{type, {w[0], w[1], w[2] * side, w[2], w[3] * side, w[3]}, wide.data};
    copier.copy(kToSpace ? in_depth : in_space, kToSpace ? in_space : in_depth);
  }
};

struct DepthToSpace : DepthShuffle<DepthToSpace, true, BlockOrder::kAboveChannel> {
  static constexpr std::string_view name = "depth_to_space";
  static constexpr Param params[] = {kImages, {"block_size", kInt}};
};

struct SpaceToDepth : DepthShuffle<SpaceToDepth, false, BlockOrder::kAboveChannel> {
  static constexpr std::string_view name = "space_to_depth";
  static constexpr Param params[] = {kImages, {"block_size", kInt}};
};

// Example: pixel_shuffle(x=f[1,8,4,6], upscale_factor=2)
struct PixelShuffle : DepthShuffle<PixelShuffle, true, BlockOrder::kBelowChannel> {
  static constexpr std::string_view name = "pixel_shuffle";
  static constexpr Param params[] = {kImages, {"upscale_factor", kInt}};
};

// Example: pixel_unshuffle(x=f[1,3,4,6], downscale_factor=2)
struct PixelUnshuffle : DepthShuffle<PixelUnshuffle, false, BlockOrder::kBelowChannel> {
  static constexpr std::string_view name = "pixel_unshuffle";
  static constexpr int since = 16;
  static constexpr Param params[] = {kImages, {"downscale_factor", kInt}};
};

/// How an image with margins is split into blocks, each place of which is an image of its own.
struct BatchBlocks {
  BatchBlocks(const Call& call, ParamName margin_param)
      : sides(sizes_of(call, "block_shape")), margins(sizes_of(call, margin_param)) {
    if (sides.rank() != 2 || sides.count() == 0) fail("'block_shape' is {}; expected two positive sizes", sides);
    check_shape(call, margin_param, {2, 2});
  }

  int64_t margin(int64_t i) const { return margins[2 * i] + margins[2 * i + 1]; }

  /// Calls visit(part of `batched`, part of `wide`) for each place in a block.
  void pair_up(const TensorRef& batched, const TensorRef& wide,
               FunctionRef<void(const TensorRef&, const TensorRef&)> visit) const {
    Shape place{0, 0};
    int64_t first_image = 0;
    do {
      TensorRef in_batch = narrowed(batched, 0, first_image, wide.shape[0]);
      TensorRef in_space = wide;
      for (int i = 0; i < 2; ++i) {
        const int64_t start = place[i] - margins[int64_t{2} * i];
        const int64_t first = ceil_div(std::max<int64_t>(-start, 0), sides[i]);
        const int64_t count = ceil_div(std::max<int64_t>(wide.shape[2 + i] - start, 0), sides[i]) - first;
        narrow_axis(in_batch, 2 + i, first, count);
        narrow_axis(in_space, 2 + i, start + first * sides[i], count, sides[i]);
      }
      visit(in_batch, in_space);
      first_image += wide.shape[0];
    } while (next_index(place, sides));
  }

  Shape sides;
  Shape margins;
};

// space_to_batch(x, block_shape, paddings)
// Example: space_to_batch(x=f[1,3,5,6], block_shape=[2,2], paddings=[[1,0],[2,2]])
struct SpaceToBatch {
  static constexpr std::string_view name = "space_to_batch";
  static constexpr Param params[] = {kImages, {"block_shape", kInt}, {"paddings", kInt}};
  static constexpr Properties properties = kCopyProperties;

  static Types infer(const Call& call) {
    const BatchBlocks blocks(call, "paddings");
    Shape shape = shape_of_rank(call, "x", 4, 4);
    for (int i = 0; i < 2; ++i) shape[2 + i] = checked_add(shape[2 + i], blocks.margin(i));
    return {{call.type("x").dtype,
             {checked_mul(shape[0], blocks.sides.count()), shape[1], divide_axis(shape, 2, blocks.sides[0]),
              divide_axis(shape, 3, blocks.sides[1])}}};
  }

  static void copies(const Call& call, Outputs out, Copier& copier) {
    if (out[0].count() != call.tensor("x").count()) copier.fill(0, out[0]);
    BatchBlocks(call, "paddings").pair_up(out[0], call.tensor("x"), [&](const TensorRef& to, const TensorRef& from) {
      copier.copy(from, to);
    });
  }
};

// batch_to_space(x, block_shape, crops)
// Example: batch_to_space(x=f[4,3,5,6], block_shape=[2,2], crops=[[1,0],[2,1]])
struct BatchToSpace {
  static constexpr std::string_view name = "batch_to_space";
  static constexpr Param params[] = {kImages, {"block_shape", kInt}, {"crops", kInt}};
  static constexpr Properties properties = kCopyProperties;

  static Types infer(const Call& call) {
    const BatchBlocks blocks(call, "crops");
    Shape shape = shape_of_rank(call, "x", 4, 4);
    shape[0] = divide_axis(shape, 0, blocks.sides.count());
    for (int i = 0; i < 2; ++i) shape[2 + i] = checked_mul(shape[2 + i], blocks.sides[i]) - blocks.margin(i);
    if (!shape.is_static()) fail("'crops' is {}, which is more than the images have", blocks.margins);
    return {{call.type("x").dtype, shape}};
  }

  static void copies(const Call& call, Outputs out, Copier& copier) {
    BatchBlocks(call, "crops").pair_up(call.tensor("x"), out[0], [&](const TensorRef& from, const TensorRef& to) {
      copier.copy(from, to);
    });
  }
};

// reverse_sequence(x, lengths, seq_axis = 0, batch_axis = 0)
// Example: reverse_sequence(x=f[2,4,3], lengths={[3,1]|i[2]}, seq_axis=1, batch_axis=0)
struct ReverseSequence {
  static constexpr std::string_view name = "reverse_sequence";
  static constexpr Param params[] = {
      {"x", kTensor | kStrided}, {"lengths", kInt | kData}, {"seq_axis", kInt, 0}, {"batch_axis", kInt, 0}};
  static constexpr Properties properties = kCopyProperties;

  static Types infer(const Call& call) {
    const Operand& x = call.tensor("x");
    const int batch_axis = call.axis("batch_axis", x.rank());
    if (call.axis("seq_axis", x.rank()) == batch_axis) fail("'seq_axis' and 'batch_axis' are both {}", batch_axis);
    check_shape(call, "lengths", {x.shape[batch_axis]});
    return {x};
  }

  static void run(const Call& call, Outputs out) {
    const Operand& x = call.tensor("x");
    const int batch_axis = call.axis("batch_axis", x.rank());
    const int axis = call.axis("seq_axis", x.rank());
    const int64_t size = x.shape[axis];
    for (int64_t i = 0; i < x.shape[batch_axis]; ++i) {
      const int64_t length = call.tensor("lengths").ints()[i];
      if (length < 0 || length > size) fail_input("length {} is out of range for a sequence of size {}", length, size);
      const TensorRef from = narrowed(x, batch_axis, i, 1);
      const TensorRef to = narrowed(out[0], batch_axis, i, 1);
      kernels::copy(call.context(), narrowed(from, axis, length - 1, length, -1), narrowed(to, axis, 0, length));
      kernels::copy(call.context(), narrowed(from, axis, length, size - length),
                    narrowed(to, axis, length, size - length));
    }
  }
};

// band_part(x, lower = -1, upper = -1)
// Example: band_part(x=f[2,4,5], lower=1, upper=-1)
struct BandPart {
  static constexpr std::string_view name = "band_part";
  static constexpr Param params[] = {{"x", kTensor | kData}, {"lower", kInt | kData, -1}, {"upper", kInt | kData, -1}};
  static constexpr Properties properties = {
      .traits = kSelects, .flops = no_flops, .regions = needs_everything, .bound = keeps_finite};

  static Types infer(const Call& call) {
    return {{call.type("x").dtype, shape_of_rank(call, "x", 2, Shape::kMaxRank)}};
  }

  static void run(const Call& call, Outputs out) {
    const Operand& x = call.tensor("x");
    const int64_t rows = x.shape[x.rank() - 2];
    const int64_t columns = x.shape.back();
    const int64_t lower = call.integer("lower");
    const int64_t upper = call.integer("upper");
    const int64_t grain = ceil_div(kernels::kStreamGrain, columns);
    parallel_ranges(call.context().threads, x.count() / columns, grain, [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) {
        const int64_t first = lower < 0 ? 0 : std::clamp<int64_t>(row % rows - lower, 0, columns);
        const int64_t last = upper < 0 ? columns : std::min(row % rows + upper + 1, columns);
        const Word* from = x.words() + row * columns;
        Word* to = out[0].words() + row * columns;
        std::fill(to, to + first, 0);
        std::copy(from + first, from + last, to + first);
        std::fill(to + last, to + columns, 0);
      }
    });
  }
};

}  // namespace

Family rearrange_ops() {
  return family<DepthToSpace, SpaceToDepth, PixelShuffle, PixelUnshuffle, SpaceToBatch, BatchToSpace, ReverseSequence,
                BandPart>();
}

}  // namespace milrun::ops
