// linear, matmul and einsum.
#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include "core/thread_pool.h"
#include "kernels/decode.h"
#include "ops/epilogue.h"
#include "ops/matmul.h"
#include "ops/normalization.h"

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

  Batch(const Operand& operand, bool k_is_last) : operand(operand), shape(operand.shape), strides(operand.strides) {
    if (shape.rank() == 1) {
      strides.insert(0, shape[0]);
      shape.insert(0, 1);
    } else if (!k_is_last) {
      std::swap(shape[shape.rank() - 2], shape.back());
      std::swap(strides[shape.rank() - 2], strides.back());
    }
  }

  Shape outer() const { return shape.slice(0, shape.rank() - 2); }
  int64_t rows() const { return shape[shape.rank() - 2]; }
  int64_t k() const { return shape.back(); }
  int64_t row_stride() const { return rows() == 1 && k_stride() != 1 ? 1 : strides[shape.rank() - 2]; }
  int64_t k_stride() const { return k() == 1 ? 1 : strides.back(); }
  Shape strides_in(const Shape& batch) const {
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

/// Matmuls with an integer factor are rare and small, so a plain loop does. Those of two integers wrap as int32 would.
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
      for (int64_t k = 0; k < x.k(); ++k) {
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

/// The sizes and layouts that each matmul of a batch has.
kernels::Matmul matmul_of(const Batch& x, const Batch& y) {
  return {.m = x.rows(), .n = y.rows(), .k = x.k(), .a = x.matrix(0), .b = y.matrix(0), .out_stride = y.rows()};
}

Method choose_for_batches(const Call& call, Batch x, const Batch& y) {
  if (!x.operand.is_float() || !y.operand.is_float()) return {};
  if (y.outer().count() == 1) x.join_rows();
  return kernels::choose_method(call.context().arithmetic, matmul_of(x, y));
}

void multiply_batches(const Call& call, Batch x, const Batch& y, const float* bias, const TensorRef& out) {
  const kernels::Context& context = call.context();
  if (y.outer().count() == 1) x.join_rows();
  const Shape batch = broadcast(x.outer(), y.outer());
  const Shape x_strides = x.strides_in(batch);
  const Shape y_strides = y.strides_in(batch);
  const int64_t size = x.rows() * y.rows();
  const auto multiply_one = [&](int64_t i, int threads) {
    const Shape index = unflatten(i, batch);
    const int64_t x_offset = offset_of(index, x_strides);
    const int64_t y_offset = offset_of(index, y_strides);
    if (!x.operand.is_float() || !y.operand.is_float()) {
      return multiply_integers(x, x_offset, y, y_offset, reinterpret_cast<const Word*>(bias), out.is_float(),
                               out.words() + i * size);
    }
    kernels::Matmul problem = matmul_of(x, y);
    problem.a = x.matrix(x_offset);
    problem.b = y.matrix(y_offset);
    problem.out = out.floats() + i * size;
    problem.column_bias = bias;
    problem.method = call.method<kernels::MatmulMethod>();
    kernels::matmul({.threads = threads, .arithmetic = context.arithmetic}, problem);
  };
  const int64_t count = batch.count();
  if (count % context.threads == 0 || count >= int64_t{4} * context.threads) {
    parallel_ranges(context.threads, count, 1 + 8 * kernels::kStreamGrain / (size * x.k() + 1),
                    [&](int64_t begin, int64_t end) {
                      for (int64_t i = begin; i < end; ++i) multiply_one(i, 1);
                    });
  } else {
    for (int64_t i = 0; i < count; ++i) multiply_one(i, context.threads);
  }
}

/// Whether a layer gives factor * (weight . x + bias), with a constant bias. The operands and the stages that keep it
/// so are listed, so that a new one cannot pass unnoticed.
bool is_affine(const Call& call) {
  constexpr ParamName kAffine[] = {"x", "weight", "grid", "strides", "pad_type", "pad", "dilations", "groups"};
  const auto scales = [](const kernels::Stage& stage) { return stage.kind == kernels::StageKind::kScale; };
  return std::ranges::all_of(call.binding().def->params, [&](const Param& param) {
    if (!call.has(param.name)) return true;
    if (param.name == "bias") return call.tensor("bias").constant != nullptr;
    if (param.name == kStages.name) return std::ranges::all_of(stages_of(call), scales);
    return std::ranges::find(kAffine, param.name) != std::end(kAffine);
  });
}

void check_factors(const Operand& x, const Operand& y) {
  if (x.rank() == 0 || y.rank() == 0)
    fail("the factors have shapes {} and {}; neither may be a scalar", x.shape, y.shape);
}

// linear(x, weight, bias = 0)
// Example: linear(x=f[{2|9},6], weight=w[5,6], bias=w[5])
// Example: linear(x=i[2,6], weight=int32[5,6])
struct Linear {
  static constexpr std::string_view name = "linear";
  static constexpr Param params[] = {{"x", kNumber | kStrided},
                                     {"weight", kNumber | kStored | kWeight},
                                     {"bias", kNumber | kData | kOptional | kBias}};
  static constexpr Properties properties = kLinearProperties;

  static Types infer(const Call& call) { return {linear_result(call)}; }

  /// A constant `x` is read as plain floats, so that the weight is the one stored operand.
  static Operand input(const Call& call) { return {static_cast<const TensorRef&>(call.tensor("x"))}; }

  static Method choose_method(const Call& call) {
    return choose_for_batches(call, {input(call), true}, {call.tensor("weight"), true});
  }

  static void run(const Call& call, Outputs out) {
    multiply_batches(call, {input(call), true}, {call.tensor("weight"), true}, floats_or_null(call, "bias"), out[0]);
  }
};

// matmul(x, y, transpose_x = false, transpose_y = false)
// Example: matmul(x={f|i}[2,3,6], y={f|w}[6,5], transpose_x=false, transpose_y=false)
// Example: matmul(x=f[2,1,6,7], y=f[3,5,6], transpose_x=true, transpose_y=true)
// Example: matmul(x={f[6]|w[7,6]}, y={f[6]|f[6,5]})
struct Matmul {
  static constexpr std::string_view name = "matmul";
  static constexpr Param params[] = {{"x", kNumber | kStrided | kStored | kFactor | kMayMask},
                                     {"y", kNumber | kStrided | kStored | kFactor | kMayMask},
                                     {"transpose_x", kBool, false},
                                     {"transpose_y", kBool, false}};

  static Batch left(const Call& call) { return {call.tensor("x"), !call.flag("transpose_x")}; }
  static Batch right(const Call& call) { return {call.tensor("y"), call.flag("transpose_y")}; }

  static Types infer(const Call& call) {
    check_factors(call.tensor("x"), call.tensor("y"));
    const Batch x = left(call);
    const Batch y = right(call);
    if (x.k() != y.k())
      fail("x {} and y {} differ in the dimension that is summed over: {} and {}", x.operand.shape, y.operand.shape,
           x.k(), y.k());
    Shape shape = broadcast(x.outer(), y.outer());
    if (x.operand.rank() > 1) shape.push_back(x.rows());
    if (y.operand.rank() > 1) shape.push_back(y.rows());
    // A constant factor may have another type than the result.
    return {{(x.operand.constant != nullptr && y.operand.constant == nullptr ? y : x).operand.dtype, shape}};
  }

  static Method choose_method(const Call& call) { return choose_for_batches(call, left(call), right(call)); }

  static void run(const Call& call, Outputs out) { multiply_batches(call, left(call), right(call), nullptr, out[0]); }

  static double flops(const Call& call, Operands results) {
    return 2 * static_cast<double>(results[0].count()) * static_cast<double>(left(call).k());
  }

  /// It runs on fewer rows, columns and batches, except along a constant factor, which is taken whole.
  static void regions(const RegionQuery& query) {
    struct Factor {
      ParamName param;
      const Operand& operand;
      int k_axis;
      int free_axis;
      int result_axis;  ///< The one that `free_axis` becomes.
    };
    const int rank = query.result().rank();
    const auto factor_of = [&](ParamName param, bool k_is_last, int result_axis) {
      const Operand& operand = query.call.tensor(param);
      const int last = operand.rank() - 1;
      return Factor{.param = param,
                    .operand = operand,
                    .k_axis = k_is_last ? last : last - 1,
                    .free_axis = k_is_last ? last - 1 : last,
                    .result_axis = result_axis};
    };
    const Factor factors[] = {factor_of("x", !query.call.flag("transpose_x"), rank - 2),
                              factor_of("y", query.call.flag("transpose_y"), rank - 1)};
    for (const Factor& factor : factors) {
      if (factor.operand.rank() < 2 || factor.operand.count() == 0) return;
    }
    Box result = query.wanted();
    for (const Factor& factor : factors) {
      if (factor.operand.constant == nullptr) continue;
      result.set(factor.result_axis, 0, query.result().shape[factor.result_axis]);
      for (int axis = 0, at = rank - factor.operand.rank(); at < rank - 2; ++axis, ++at) {
        if (factor.operand.shape[axis] != 1) result.set(at, 0, factor.operand.shape[axis]);
      }
    }
    query.compute(result);
    const auto read_of = [&](const Factor& factor) {
      return project(result, factor.operand.shape)
          .set(factor.k_axis, 0, factor.operand.shape[factor.k_axis])
          .set(factor.free_axis, result.begin[factor.result_axis], result.end[factor.result_axis]);
    };
    for (const int i : {0, 1}) {
      const Factor& factor = factors[i];
      const Factor& other = factors[1 - i];
      if (factor.operand.constant != nullptr) continue;
      OperandRegion& region = query.need(factor.param, read_of(factor));
      // The other factor may be a mask, as in a weighted mean. Then this one does not count where that is zero.
      if (factor.operand.data != nullptr || other.operand.data == nullptr || other.operand.constant != nullptr)
        continue;
      // Searching a far larger one, such as a KV cache that is still mostly zeros, costs more than it could save.
      if (other.operand.count() > 8 * factor.operand.count()) continue;
      const Box nonzero = query.analysis.box_without(other.operand, read_of(other), 0);
      if (nonzero == read_of(other) || !query.analysis.is_finite(factor.operand)) continue;
      region.valid.clip(factor.k_axis, nonzero.begin[other.k_axis], nonzero.is_empty ? 0 : nonzero.end[other.k_axis]);
    }
  }

  static constexpr Properties properties = {
      .traits = kMatmul, .flops = flops, .regions = regions, .bound = keeps_finite};
};

// einsum(values, equation), for the one equation that Core ML has: nchw,nwhu->nchu, with or without n.
// Example: einsum(values=(f[2,3,4,5], f[2,5,4,6]), equation="nchw,nwhu->nchu")
// Example: einsum(values=(f[3,4,5], f[5,4,6]), equation="chw,whr->chr")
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
    const int64_t k = y[rank - 3];
    if (x.back() != k && x.back() != 1 && k != 1) fail("{} and {} differ in the dimension that is summed over", x, y);
    Shape shape = broadcast(x.slice(0, rank - 3), y.slice(0, rank - 3));
    shape.append(Shape{x[rank - 3], broadcast({x[rank - 2]}, {y[rank - 2]})[0], y.back()});
    return {{values[0].dtype, shape}};
  }

  /// The factors as [n, c, h, K] and [n, K, h, u], for a result of that shape. Each n and h is one matmul.
  static std::pair<TensorRef, TensorRef> factors(const Call& call, Shape result) {
    const Operands values = call.tensors("values");
    if (result.rank() == 3) result.insert(0, 1);
    const int64_t k = broadcast({values[0].shape.back()}, {values[1].shape[values[1].rank() - 3]})[0];
    return {values[0].broadcast_to({result[0], result[1], result[2], k}),
            values[1].broadcast_to({result[0], k, result[2], result[3]})};
  }

  static kernels::Matmul first_matmul(const TensorRef& x, const TensorRef& y) {
    const int64_t k = x.shape[3];
    return {.m = x.shape[1],
            .n = y.shape[3],
            .k = k,
            .a = kernels::Matrix::row_major(x.floats(), x.strides[3] == 0 ? k : x.strides[1]),
            .b = kernels::Matrix::column_major(y.floats(), y.strides[1]),
            .out_stride = y.shape[2] * y.shape[3]};
  }

  static Method choose_method(const Call& call) {
    const auto [x, y] = factors(call, infer(call)[0].shape);
    return kernels::choose_method(call.context().arithmetic, first_matmul(x, y));
  }

  static void run(const Call& call, Outputs out) {
    const std::pair<TensorRef, TensorRef> both = factors(call, out[0].shape);
    const TensorRef& x = both.first;
    const TensorRef& y = both.second;
    const int64_t heads = x.shape[2];
    for (int64_t n = 0; n < x.shape[0]; ++n) {
      parallel_for(heads > 1 ? call.context().threads : 1, heads, [&](int64_t h) {
        kernels::Matmul problem = first_matmul(x, y);
        problem.a.data += n * x.strides[0] + h * x.strides[2];
        problem.b.data += n * y.strides[0] + h * y.strides[2];
        problem.out = out[0].floats() + (n * problem.m * heads + h) * problem.n;
        problem.method = call.method<kernels::MatmulMethod>();
        // The kernels take no stride of zero along K, so a row that is broadcast along it is written out.
        std::vector<float> repeated;
        for (int64_t c = 0; c < problem.m && x.strides[3] == 0; ++c)
          repeated.insert(repeated.end(), problem.k, problem.a.data[c * x.strides[1]]);
        if (x.strides[3] == 0) problem.a.data = repeated.data();
        kernels::matmul(call.context(), problem);
      });
    }
  }

  static double flops(const Call& call, Operands results) {
    return 2 * static_cast<double>(results[0].count()) * static_cast<double>(call.shape("values").back());
  }

  static constexpr Properties properties = {
      .traits = kMatmul, .flops = flops, .regions = needs_everything, .bound = keeps_finite};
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

double layer_flops(const Call& call, Operands results) {
  const Shape& weight = call.shape("weight");
  return 2 * static_cast<double>(results[0].count()) * static_cast<double>(weight.count(1, weight.rank()));
}

void linear_regions(const RegionQuery& query) {
  const Shape& x = query.call.shape("x");
  if (x.count() == 0) return;
  query.compute(Box(query.wanted()).set(query.result().rank() - 1, 0, query.result().shape.back()));
  // Rows that are not evenly spaced would make several matmuls, and each would read all the weights.
  query.need("x", project(query.region.result, x).set(x.rank() - 1, 0, x.back())).prefers_dense = true;
  need_epilogue_operands(query);
}

// The input is gamma * u + beta, where the norm of u is at most sqrt(K). Channel j is then
// w_j . (gamma * u + beta) + bias_j, which is at most |w_j * gamma| sqrt(K) + |w_j . beta| + |bias_j|.
NormBound norm_of_layer(const NormQuery& query, int channel_axis) {
  const Call& call = query.call;
  const Vectors& vectors = query.vectors;
  const Operand& x = call.tensor("x");
  const Constant* weight = call.tensor("weight").constant;
  const std::optional<Call> norm = query.analysis.deferred_producer(x);
  const int64_t k = x.shape[channel_axis];
  if (vectors.axis != channel_axis || !norm || !standardizes_along(*norm, channel_axis) || weight == nullptr ||
      weight->shape[1] != k || weight->shape.count(1, weight->shape.rank()) != k || !is_affine(call))
    return {};
  const int64_t first = vectors.box.begin[channel_axis] / vectors.length * vectors.length;
  const int64_t last = round_up(vectors.box.end[channel_axis], vectors.length);
  const auto [known, is_new] = query.analysis.norms_of_layer_outputs.try_emplace(
      {vectors.tensor, first, last, vectors.length}, NormBound().factor);
  if (is_new) {
    const std::span<const float> gamma = norm->floats("gamma");
    const std::span<const float> beta = norm->floats("beta");
    const std::span<const float> bias = call.floats("bias");
    std::vector<float> row(k);
    double top = 0;
    double squares = 0;
    for (int64_t channel = first; channel < last; ++channel) {
      kernels::decode_floats(*weight, channel * k, k, row.data());
      // On a convolution's border the input is zero and only the bias is left, so the two shifts must not cancel.
      const double shift = std::abs(std::transform_reduce(beta.begin(), beta.end(), row.begin(), 0.0F)) +
                           (bias.empty() ? 0 : std::abs(bias[channel]));
      std::transform(gamma.begin(), gamma.end(), row.begin(), row.begin(), std::multiplies());
      squares += std::pow(euclidean_norm(row) * std::sqrt(k) + shift, 2);
      if ((channel + 1) % vectors.length == 0) top = max_or_nan(top, std::exchange(squares, 0));
    }
    known->second = std::sqrt(top);
  }
  double factor = known->second;
  for (const kernels::Stage& stage : stages_of(call)) factor *= std::abs(stage.a);
  return {factor};
}

NormBound norm_of_linear(const NormQuery& query) { return norm_of_layer(query, query.call.shape("x").rank() - 1); }

Family matmul_ops() { return family<Linear, Matmul, Einsum>(); }

}  // namespace milrun::ops
