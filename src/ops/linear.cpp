// The matrix products.
#include <algorithm>
#include <bit>
#include <cmath>

#include "core/thread_pool.h"
#include "kernels/decode.h"
#include "ops/products.h"

namespace milrun::ops {

std::string canonical_equation(std::string_view equation) {
  std::string letters;
  std::string renamed;
  for (const char c : equation) {
    if (std::isalpha(static_cast<unsigned char>(c)) != 0 && letters.find(c) == std::string::npos) letters += c;
    if (c != ' ') renamed += letters.find(c) == std::string::npos ? c : static_cast<char>('a' + letters.find(c));
  }
  return renamed;
}

namespace {

/// A batch of matrices as [batch..., rows, K].
struct Batch {
  const Operand& operand;
  Shape shape;
  Shape strides;

  Batch(const Operand& operand, bool depth_is_last) : operand(operand), shape(operand.shape), strides(operand.strides) {
    if (shape.rank() == 1) {
      strides.insert(0, shape[0]);
      shape.insert(0, 1);
    } else if (!depth_is_last) {
      std::swap(shape[shape.rank() - 2], shape.back());
      std::swap(strides[shape.rank() - 2], strides.back());
    }
  }

  Shape outer() const { return shape.slice(0, shape.rank() - 2); }
  int64_t rows() const { return shape[shape.rank() - 2]; }
  int64_t depth() const { return shape.back(); }
  int64_t row_stride() const { return rows() == 1 && k_stride() != 1 ? 1 : strides[shape.rank() - 2]; }
  int64_t k_stride() const { return depth() == 1 ? 1 : strides.back(); }
  Shape steps_in(const Shape& batch) const {
    return TensorRef{{operand.dtype, outer()}, strides}.broadcast_to(batch).strides;
  }
  kernels::Matrix matrix(int64_t offset) const { return matrix_of(operand, offset, row_stride(), k_stride()); }

  /// Makes the rows of all its matrices those of one, if they are evenly spaced.
  void join_rows() {
    for (int axis = shape.rank() - 3; axis >= 0 && k_stride() == 1; --axis) {
      int64_t& count = shape[shape.rank() - 2];
      int64_t& stride = strides[shape.rank() - 2];
      if (count == 1) stride = strides[axis];
      if (shape[axis] != 1 && strides[axis] != count * stride) return;
      count *= std::exchange(shape[axis], 1);
    }
  }
};

/// Products with an integer factor are rare and small, so a plain loop does. Those of two integers wrap as int32 would.
/// Those of an integer and a float are summed as doubles, and then cast to the result's kind.
void multiply_integers(const Batch& x, int64_t x_offset, const Batch& y, int64_t y_offset, const Word* bias,
                       bool gives_floats, Word* out) {
  const auto words = [](const Operand& operand) {
    return operand.constant != nullptr ? static_cast<const Word*>(kernels::words_of(*operand.constant))
                                       : operand.words();
  };
  const auto number = [](const Batch& factor, Word word) -> double {
    if (factor.operand.is_float()) return std::bit_cast<float>(word);
    return std::bit_cast<int32_t>(word);
  };
  const bool is_mixed = x.operand.is_float() || y.operand.is_float();
  const Word* left = words(x.operand) + x_offset;
  const Word* right = words(y.operand) + y_offset;
  for (int64_t i = 0; i < x.rows(); ++i) {
    for (int64_t j = 0; j < y.rows(); ++j) {
      Word wrapped = bias != nullptr ? bias[j] : 0;
      double sum = number(y, wrapped);
      for (int64_t k = 0; k < x.depth(); ++k) {
        const Word a = left[i * x.row_stride() + k * x.k_stride()];
        const Word b = right[j * y.row_stride() + k * y.k_stride()];
        wrapped += a * b;
        sum += number(x, a) * number(y, b);
      }
      if (gives_floats) {
        *out++ = std::bit_cast<Word>(static_cast<float>(sum));
      } else {
        const double bounded = std::isnan(sum) ? 0 : std::clamp<double>(sum, INT32_MIN, INT32_MAX);
        *out++ = is_mixed ? static_cast<int32_t>(bounded) : wrapped;
      }
    }
  }
}

void multiply_batches(const kernels::Context& context, Batch x, const Batch& y, const float* bias,
                      const TensorRef& out) {
  if (y.outer().count() == 1) x.join_rows();
  const Shape batch = broadcast(x.outer(), y.outer());
  const Shape x_steps = x.steps_in(batch);
  const Shape y_steps = y.steps_in(batch);
  const int64_t size = x.rows() * y.rows();
  const auto multiply_one = [&](int64_t i, int threads) {
    const Shape index = unflatten(i, batch);
    const int64_t x_offset = offset_of(index, x_steps);
    const int64_t y_offset = offset_of(index, y_steps);
    if (x.operand.is_float() && y.operand.is_float()) {
      kernels::matmul({threads, context.arithmetic}, {.m = x.rows(),
                                                      .n = y.rows(),
                                                      .k = x.depth(),
                                                      .a = x.matrix(x_offset),
                                                      .b = y.matrix(y_offset),
                                                      .out = out.floats() + i * size,
                                                      .out_stride = y.rows(),
                                                      .column_bias = bias});
    } else {
      multiply_integers(x, x_offset, y, y_offset, reinterpret_cast<const Word*>(bias), out.is_float(),
                        out.words() + i * size);
    }
  };
  const int64_t count = batch.count();
  if (count % context.threads == 0 || count >= int64_t{4} * context.threads) {
    parallel_ranges(context.threads, count, 1 + 8 * kernels::kStreamGrain / (size * x.depth() + 1),
                    [&](int64_t begin, int64_t end) {
                      for (int64_t i = begin; i < end; ++i) multiply_one(i, 1);
                    });
  } else {
    for (int64_t i = 0; i < count; ++i) multiply_one(i, context.threads);
  }
}

void check_factors(const Operand& x, const Operand& y) {
  if (x.rank() == 0 || y.rank() == 0)
    fail("the factors have shapes {} and {}; neither may be a scalar", x.shape, y.shape);
}

// linear(x, weight, bias = 0)
struct Linear {
  static constexpr std::string_view name = "linear";
  static constexpr Param params[] = {
      {"x", kNumber | kStrided}, {"weight", kNumber | kStored}, {"bias", kNumber | kOptional}};

  static Types infer(const Call& call) { return {linear_result(call)}; }

  static void run(const Call& call, Outputs out) {
    Operand x = call.tensor("x");
    x.constant = nullptr;
    multiply_batches(call.context(), {x, true}, {call.tensor("weight"), true}, bias_of(call), out[0]);
  }
};

// matmul(x, y, transpose_x = false, transpose_y = false)
struct Matmul {
  static constexpr std::string_view name = "matmul";
  static constexpr Param params[] = {{"x", kNumber | kStrided | kStored},
                                     {"y", kNumber | kStrided | kStored},
                                     {"transpose_x", kBool | kOptional},
                                     {"transpose_y", kBool | kOptional}};

  static Batch left(const Call& call) { return {call.tensor("x"), !call.flag("transpose_x")}; }
  static Batch right(const Call& call) { return {call.tensor("y"), call.flag("transpose_y")}; }

  static Types infer(const Call& call) {
    check_factors(call.tensor("x"), call.tensor("y"));
    const Batch x = left(call);
    const Batch y = right(call);
    if (x.depth() != y.depth())
      fail("x {} and y {} differ in the dimension that is summed over: {} and {}", x.operand.shape, y.operand.shape,
           x.depth(), y.depth());
    Shape shape = broadcast(x.outer(), y.outer());
    if (x.operand.rank() > 1) shape.push_back(x.rows());
    if (y.operand.rank() > 1) shape.push_back(y.rows());
    // A constant factor may have another type than the result.
    return {{(x.operand.constant != nullptr && y.operand.constant == nullptr ? y : x).operand.dtype, shape}};
  }

  static void run(const Call& call, Outputs out) {
    multiply_batches(call.context(), left(call), right(call), nullptr, out[0]);
  }
};

// einsum(values, equation), for the one equation that Core ML has: nchw,nwhu->nchu, with or without n.
struct Einsum {
  static constexpr std::string_view name = "einsum";
  static constexpr Param params[] = {{"values", kFloat | kVariadic | kStrided}, {"equation", kString}};

  static Types infer(const Call& call) {
    const Operands values = call.tensors("values");
    if (values.size() != 2) fail("it has {} values; expected 2", values.size());
    const Shape& x = values[0].shape;
    const Shape& y = values[1].shape;
    const int rank = x.rank();
    const std::string equation = canonical_equation(call.text("equation"));
    if (y.rank() != rank || (rank != 3 && rank != 4) || (equation != "abcd,adce->abce" && equation != "abc,cbd->abd")) {
      fail("the equation '{}' on shapes {} and {} is not of the form 'nchw,nwhu->nchu'", call.text("equation"), x, y);
    }
    const int64_t depth = y[rank - 3];
    if (x.back() != depth && x.back() != 1 && depth != 1)
      fail("{} and {} differ in the dimension that is summed over", x, y);
    Shape shape = broadcast(x.slice(0, rank - 3), y.slice(0, rank - 3));
    shape.append(Shape{x[rank - 3], broadcast({x[rank - 2]}, {y[rank - 2]})[0], y.back()});
    return {{values[0].dtype, shape}};
  }

  static void run(const Call& call, Outputs out) {
    const Operands values = call.tensors("values");
    Shape shape = out[0].shape;
    if (shape.rank() == 3) shape.insert(0, 1);
    const int64_t depth = broadcast({values[0].shape.back()}, {values[1].shape[values[1].rank() - 3]})[0];
    const TensorRef x = values[0].broadcast_to({shape[0], shape[1], shape[2], depth});
    const TensorRef y = values[1].broadcast_to({shape[0], depth, shape[2], shape[3]});
    for (int64_t n = 0; n < shape[0]; ++n) {
      parallel_for(shape[2] > 1 ? call.context().threads : 1, shape[2], [&](int64_t h) {
        kernels::Matrix left =
            kernels::Matrix::row_major(x.floats() + n * x.strides[0] + h * x.strides[2], x.strides[1]);
        std::vector<float> repeated;
        if (x.strides[3] == 0) {
          for (int64_t c = 0; c < shape[1]; ++c) repeated.insert(repeated.end(), depth, left.data[c * left.row_stride]);
          left = kernels::Matrix::row_major(repeated.data(), depth);
        }
        kernels::matmul(call.context(), {.m = shape[1],
                                         .n = shape[3],
                                         .k = depth,
                                         .a = left,
                                         .b = kernels::Matrix::column_major(
                                             y.floats() + n * y.strides[0] + h * y.strides[2], y.strides[1]),
                                         .out = out[0].floats() + (n * shape[1] * shape[2] + h) * shape[3],
                                         .out_stride = shape[2] * shape[3]});
      });
    }
  }
};

}  // namespace

TensorType linear_result(const Call& call) {
  const Operand& x = call.tensor("x");
  const Operand& weight = call.tensor("weight");
  check_factors(x, weight);
  if (weight.rank() != 2 || weight.shape[1] != x.shape.back())
    fail("x has shape {}, so the weight must be [?, {}]; it is {}", x.shape, x.shape.back(), weight.shape);
  check_bias(call, weight.shape[0]);
  if (call.has("bias") && call.tensor("bias").is_float() != weight.is_float())
    fail("the weight is {} and the bias {}", to_string(weight.dtype), to_string(call.tensor("bias").dtype));
  TensorType result = x;
  result.shape.back() = weight.shape[0];
  return result;
}

Family linear_ops() { return family<Linear, Matmul, Einsum>(); }

}  // namespace milrun::ops
