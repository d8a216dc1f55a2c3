// The ops that pick elements by index.
#include <algorithm>

#include "core/thread_pool.h"
#include "kernels/decode.h"
#include "ops/moves.h"

namespace milrun::ops {
namespace {

/// Reads rows of `length` elements from a tensor, or from a constant in its stored form.
class Rows {
 public:
  Rows(const Operand& x, int64_t length) : constant_(x.constant), words_(x.words()), length_(length) {
    // Decoding has a cost per call that short rows do not repay, and a small table is cheap to keep decoded.
    constexpr int64_t kShortRow = 16;
    constexpr int64_t kSmallTable = 1 << 14;
    if (words_ == nullptr && constant_ != nullptr &&
        (length < kShortRow || x.count() <= kSmallTable || kernels::is_stored_as_words(*constant_))) {
      words_ = static_cast<const Word*>(kernels::words_of(*constant_));
    }
  }

  /// Calls task(begin, end) over the rows of the result.
  void share(const Call& call, int64_t count, FunctionRef<void(int64_t, int64_t)> task) const {
    parallel_ranges(call.context().threads, count, ceil_div(kernels::kStreamGrain, length_), task);
  }

  void read(int64_t row, Word* result, int64_t position) const {
    if (words_ == nullptr) {
      kernels::decode(*constant_, row * length_, length_, result + position * length_);
    } else if (length_ == 1) {
      result[position] = words_[row];
    } else {
      std::copy_n(words_ + row * length_, length_, result + position * length_);
    }
  }

 private:
  const Constant* constant_;
  const Word* words_;
  int64_t length_;
};

/// The number of leading axes that `x` and the indices share, at most `limit`.
int batch_axes(const Call& call, int limit) {
  const int64_t count = call.integer("batch_dims");
  if (count < 0 || count > limit) fail("'batch_dims' is {}; expected 0 to {}", count, limit);
  const Shape& x = call.shape("x");
  const Shape& indices = call.shape("indices");
  if (!std::equal(x.begin(), x.begin() + count, indices.begin())) {
    fail("'x' has shape {} and 'indices' {}; their first {} axes must be equal", x, indices, count);
  }
  return static_cast<int>(count);
}

// gather(x, indices, axis = 0, batch_dims = 0)
// Example: gather(x={f|w}[4,5,3], indices={[2,4,0]|i[2,6]}, axis=1, validate_indices=false)
// Example: gather(x=f[2,5,3], indices=[[1,4],[0,2]], axis=1, batch_dims=1)
struct Gather {
  static constexpr std::string_view name = "gather";
  static constexpr Param params[] = {{"x", kTensor | kStored},
                                     {"indices", kInt | kData | kIndices | kMayMask},
                                     {"axis", kInt, 0},
                                     {"batch_dims", kInt, 0},
                                     kValidateIndices};

  static Types infer(const Call& call) {
    const Operand& x = call.tensor("x");
    const Shape& indices = call.shape("indices");
    const int axis = call.axis("axis", x.rank());
    const int batch = batch_axes(call, std::min(axis, indices.rank()));
    return {{x.dtype, x.shape.slice(0, axis)
                          .append(indices.slice(batch, indices.rank()))
                          .append(x.shape.slice(axis + 1, x.rank()))}};
  }

  static void run(const Call& call, Outputs out) {
    const Operand& x = call.tensor("x");
    const Operand& indices = call.tensor("indices");
    const int axis = call.axis("axis", x.rank());
    const auto batch = static_cast<int>(call.integer("batch_dims"));
    const int64_t size = x.shape[axis];
    const int64_t picks = indices.shape.count(batch, indices.rank());
    const int64_t blocks_per_batch = x.shape.count(batch, axis);
    const Rows rows(x, x.shape.count(axis + 1, x.rank()));
    const IndexRule position(call);
    Word* result = out[0].words();
    rows.share(call, x.shape.count(0, axis) * picks, [&](int64_t begin, int64_t end) {
      for (int64_t block = begin / picks; begin < end; ++block) {
        const int32_t* index = indices.ints() + block / blocks_per_batch * picks + (begin - block * picks);
        for (const int64_t last = std::min(end, (block + 1) * picks); begin < last; ++begin) {
          rows.read(block * size + position(*index++, size), result, begin);
        }
      }
    });
  }

  static void regions(const RegionQuery& query) {
    const Call& call = query.call;
    const Operand& x = call.tensor("x");
    const Operand& indices = call.tensor("indices");
    if (call.integer("batch_dims") != 0 || x.count() == 0) return;
    const int axis = call.axis("axis", x.rank());
    Box result = Box::whole(query.result().shape);
    Box picked = Box::whole(indices.shape);
    for (int i = 0; i < indices.rank(); ++i) {
      picked.set(i, query.wanted().begin[axis + i], query.wanted().end[axis + i]);
      result.set(axis + i, picked.begin[i], picked.end[i]);
    }
    query.compute(result);
    query.need("indices", picked);
    if (x.data != nullptr || x.constant != nullptr || indices.data == nullptr) return;
    const auto [least, most] = std::ranges::minmax(call.ints(indices));
    if (least >= 0) query.need("x", Box::whole(x.shape), Box::whole(x.shape).clip(axis, least, int64_t{most} + 1));
  }

  /// Of an embedding table it reads only the rows that the call picks, as the whole is far larger.
  static Bound bound(const Call& call, CallAnalysis& analysis) {
    const Operand& table = call.tensor("x");
    const Operand& indices = call.tensor("indices");
    if (table.constant == nullptr || indices.data == nullptr || table.count() == 0 ||
        call.axis("axis", table.rank()) != 0 || indices.count() >= table.shape[0])
      return analysis.bound(table);
    const int64_t width = table.count() / table.shape[0];
    Bound least = Bound::kPositive;
    int64_t previous = -1;
    for (const int64_t index : call.ints(indices)) {
      const int64_t row = index < 0 ? index + table.shape[0] : index;
      if (row < 0 || row >= table.shape[0]) continue;
      if (std::exchange(previous, row) != row)
        least = std::min(least, measure_bound(*table.constant, row * width, width));
    }
    return least;
  }

  static constexpr Properties properties = {
      .traits = kMoves | kGather, .flops = no_flops, .regions = regions, .bound = bound};
};

// gather_along_axis(x, indices, axis = 0)
// Example: gather_along_axis(x=f[2,5], indices={[[1,4,0],[0,2,2]]|i[2,3]}, axis=1)
struct GatherAlongAxis {
  static constexpr std::string_view name = "gather_along_axis";
  static constexpr Param params[] = {
      {"x", kTensor | kData}, {"indices", kInt | kData | kIndices}, {"axis", kInt, 0}, kValidateIndices};
  static constexpr Properties properties = {
      .traits = kMoves | kGather, .flops = no_flops, .regions = needs_everything, .bound = keeps_sign};

  static Types infer(const Call& call) {
    const Operand& x = call.tensor("x");
    check_along_axis(x.shape, call.shape("indices"), call.axis("axis", x.rank()));
    return {{x.dtype, call.shape("indices")}};
  }

  static void run(const Call& call, Outputs out) {
    const Operand& x = call.tensor("x");
    const int32_t* indices = call.tensor("indices").ints();
    const int axis = call.axis("axis", x.rank());
    const int64_t size = x.shape[axis];
    const int64_t inner = x.shape.count(axis + 1, x.rank());
    const int64_t per_block = out[0].shape[axis] * inner;
    const IndexRule position(call);
    Word* result = out[0].words();
    parallel_ranges(call.context().threads, out[0].count(), kernels::kStreamGrain, [&](int64_t begin, int64_t end) {
      int64_t column = begin % inner;
      for (int64_t block = begin / per_block; begin < end; ++block) {
        const Word* source = x.words() + block * size * inner;
        for (const int64_t last = std::min(end, (block + 1) * per_block); begin < last; ++begin) {
          result[begin] = source[position(indices[begin], size) * inner + column];
          if (++column == inner) column = 0;
        }
      }
    });
  }
};

// gather_nd(x, indices, batch_dims = 0)
// Example: gather_nd(x={f|w}[2,5,3], indices={[[1,4],[0,2]]|i[4,2]|[[1],[3]], batch_dims=1})
struct GatherNd {
  static constexpr std::string_view name = "gather_nd";
  static constexpr Param params[] = {
      {"x", kTensor | kStored}, {"indices", kInt | kData | kIndices}, {"batch_dims", kInt, 0}, kValidateIndices};
  static constexpr Properties properties = {
      .traits = kMoves | kGather, .flops = no_flops, .regions = needs_everything, .bound = keeps_sign};

  static Types infer(const Call& call) {
    const Operand& x = call.tensor("x");
    const Shape& indices = shape_of_rank(call, "indices", 1, Shape::kMaxRank);
    const int batch = batch_axes(call, std::min(x.rank(), indices.rank() - 1));
    return {{x.dtype, shape_of_slices(x.shape.slice(batch, x.rank()), indices)}};
  }

  static void run(const Call& call, Outputs out) {
    const Operand& x = call.tensor("x");
    const Operand& indices = call.tensor("indices");
    const auto batch = static_cast<int>(call.integer("batch_dims"));
    const auto coordinates = static_cast<int>(indices.shape.back());
    const int64_t picks = indices.shape.count(batch, indices.rank() - 1);
    const Rows rows(x, x.shape.count(batch + coordinates, x.rank()));
    const IndexRule position(call);
    rows.share(call, x.shape.count(0, batch) * picks, [&](int64_t begin, int64_t end) {
      const int32_t* index = indices.ints() + begin * coordinates;
      for (int64_t i = begin; i < end; ++i) {
        int64_t row = batch == 0 ? 0 : i / picks;
        for (int axis = batch; axis < batch + coordinates; ++axis)
          row = row * x.shape[axis] + position(*index++, x.shape[axis]);
        rows.read(row, out[0].words(), i);
      }
    });
  }
};

}  // namespace

Family gather_ops() { return family<Gather, GatherAlongAxis, GatherNd>(); }

}  // namespace milrun::ops
