// The constexpr_* ops, which describe compressed constants. They check the parts, and leave them where they are stored.
#include <algorithm>
#include <bit>

#include "core/buffer.h"
#include "kernels/decode.h"
#include "ops/compressed.h"
#include "ops/moves.h"
#include "ops/registry.h"

namespace milrun::ops {
namespace {

constexpr unsigned kPart = kNumber | kStored;
constexpr Properties kConstexprProperties = {
    .traits = kConstexpr, .flops = no_flops, .regions = needs_everything, .bound = unbounded};

/// Far more than any converter's chain of these ops has. Decoding recurses through all parts.
constexpr int kMaxParts = 64;

int count_parts(const Constant& constant) {
  int count = 1;
  for (const Constant* part : constant.parts()) count += part != nullptr ? count_parts(*part) : 0;
  return count;
}

template <class Form>
ConstantPtr compose(const TensorType& type, Form form) {
  ConstantPtr constant = make_stored(type, std::move(form));
  if (count_parts(*constant) > kMaxParts) fail("the constant is made of more than {} nested parts", kMaxParts);
  return constant;
}

void check_blocks(const Shape& data, const Shape& side, int extra_axes, std::string_view side_name) {
  if (side.rank() != data.rank() + extra_axes) {
    fail("'{}' has shape {}; data of shape {} needs rank {}", side_name, side, data, data.rank() + extra_axes);
  }
  for (int axis = 0; axis < data.rank(); ++axis) {
    if (side[axis] == 0 ? data[axis] != 0 : data[axis] % side[axis] != 0) {
      fail("'{}' has {} blocks on axis {}, which does not divide the data's shape {}", side_name, side[axis], axis,
           data);
    }
  }
}

ConstantPtr make_affine(DType dtype, const ConstantPtr& data, const ConstantPtr& scale, const ConstantPtr& offset) {
  check_blocks(data->shape, scale->shape, 0, "scale");
  if (offset && offset->shape != scale->shape) {
    fail("'offset' has shape {}; expected that of 'scale', {}", offset->shape, scale->shape);
  }
  return compose({dtype, data->shape}, Affine{data, scale, offset});
}

ConstantPtr shift_and_scale(const Call& call, const ConstantPtr& data) {
  return make_affine(call.type("scale").dtype, data, call.constant("scale"), call.constant("offset"));
}

ConstantPtr make_palette(const Call& call, const ConstantPtr& indices, const ConstantPtr& table) {
  const int bits = bits_of(indices->dtype);
  if (unsigned_dtype(bits) != indices->dtype || bits > 8) {
    fail("the indices are {}; expected an unsigned type of at most 8 bits", to_string(indices->dtype));
  }
  Shape shape = indices->shape;
  check_blocks(shape, table->shape, 2, "lut");
  if (table->shape[shape.rank()] != 1 << bits) {
    fail("the table has {} entries; {} indices need {}", table->shape[shape.rank()], to_string(indices->dtype),
         1 << bits);
  }
  int axis = 0;
  if (const int64_t length = table->shape.back(); length != 1) {
    if (!call.has("vector_axis")) fail("the table's entries have length {}, so 'vector_axis' is needed", length);
    axis = call.axis("vector_axis", shape.rank());
    shape[axis] = checked_mul(shape[axis], length);
  }
  return compose({table->dtype, shape}, Palette{indices, table, axis});
}

ConstantPtr make_sparse(const ConstantPtr& mask, const ConstantPtr& values) {
  if (mask->dtype != DType::kUint1 || !mask->as<Dense>()) {
    fail("the mask is {}; expected a plain uint1 constant", to_string(mask->dtype));
  }
  if (!mask->is_loaded()) fail("its mask is in a weight file that has not been opened");
  const int64_t ones = kernels::count_ones(*mask, mask->shape.count());
  if (values->shape != Shape{ones}) fail("the mask has {} ones, and the values have shape {}", ones, values->shape);
  return compose({values->dtype, mask->shape}, Sparse{mask, values});
}

/// The two results of an op that keeps its data sparse.
Constants mask_and_values(const ConstantPtr& mask, const ConstantPtr& dense) {
  return {mask, compose({dense->dtype, {kernels::count_ones(*mask, mask->shape.count())}}, Picked{mask, dense})};
}

/// Before iOS 18, sub-byte elements come as a vector of bytes and a separate shape.
ConstantPtr unpack(const Call& call, ParamName param, DType dtype) {
  const ConstantPtr bytes = call.constant(param);
  const TensorType type{dtype, sizes_of(call, "shape")};
  const int64_t needed = stored_bytes(dtype, type.shape.count());
  if (bytes->dtype != DType::kUint8 || bytes->shape != Shape{needed}) {
    fail("'{}' is {} {}; {} elements of shape {} pack into uint8 [{}]", param.text, to_string(bytes->dtype),
         bytes->shape, to_string(dtype), type.shape, needed);
  }
  return reinterpret(bytes, type);
}

// constexpr_affine_dequantize(quantized_data, zero_point, scale, axis)
struct AffineDequantize {
  static constexpr std::string_view name = "constexpr_affine_dequantize";
  static constexpr int since = 16;
  static constexpr Param params[] = {
      {"quantized_data", kPart}, {"zero_point", kPart}, {"scale", kFloat | kStored}, {"axis", kInt}};
  static constexpr Properties properties = kConstexprProperties;

  /// A scalar or a vector, with one element per block.
  static ConstantPtr per_block(const Call& call, ParamName param, const Shape& blocks) {
    const ConstantPtr given = call.constant(param);
    if (given->shape.rank() > 1 || (given->shape.count() != 1 && given->shape.count() != blocks.count())) {
      fail("'{}' has shape {}; expected a scalar or [{}]", param.text, given->shape, blocks.count());
    }
    if (given->shape.count() == blocks.count()) return reinterpret(given, {given->dtype, blocks});
    // Only the other operand is a vector, and its size bounds this copy.
    return make_floats(blocks, std::vector<float>(blocks.count(), static_cast<float>(call.number(param))));
  }

  static Constants fold_constexpr(const Call& call) {
    const ConstantPtr data = call.constant("quantized_data");
    Shape blocks = Shape::filled(data->shape.rank(), 1);
    if (call.shape("scale").count() != 1 || call.shape("zero_point").count() != 1) {
      const int axis = call.axis("axis", blocks.rank());
      blocks[axis] = data->shape[axis];
    }
    return {make_affine(call.type("scale").dtype, data, per_block(call, "scale", blocks),
                        per_block(call, "zero_point", blocks))};
  }
};

// constexpr_blockwise_shift_scale(data, scale, offset = 0)
struct BlockwiseShiftScale {
  static constexpr std::string_view name = "constexpr_blockwise_shift_scale";
  static constexpr int since = 18;
  static constexpr Param params[] = {{"data", kPart}, {"scale", kFloat | kStored}, {"offset", kPart | kOptional}};
  static constexpr Properties properties = kConstexprProperties;

  static Constants fold_constexpr(const Call& call) { return {shift_and_scale(call, call.constant("data"))}; }
};

// constexpr_cast(source_val, output_dtype)
struct Cast {
  static constexpr std::string_view name = "constexpr_cast";
  static constexpr int since = 16;
  static constexpr Param params[] = {{"source_val", kFloat | kStored}, {"output_dtype", kString}};
  static constexpr Properties properties = kConstexprProperties;

  static Constants fold_constexpr(const Call& call) {
    call.choice("output_dtype", {"fp32"});
    const ConstantPtr source = call.constant("source_val");
    const float one = 1;
    return {make_affine(DType::kFp32, source, make_floats(Shape::filled(source->shape.rank(), 1), {&one, 1}), nullptr)};
  }
};

// constexpr_lut_to_dense(indices, lut, shape) before iOS 18, and then (indices, lut, vector_axis = none)
struct LutToDense {
  static constexpr std::string_view name = "constexpr_lut_to_dense";
  static constexpr int since = 16;
  static constexpr Param params[] = {
      {"indices", kInt | kStored}, {"lut", kPart}, {"shape", kInt | kOptional}, {"vector_axis", kInt | kOptional}};
  static constexpr Properties properties = kConstexprProperties;

  static Constants fold_constexpr(const Call& call) {
    const ConstantPtr table = call.constant("lut");
    if (!call.has("shape")) return {make_palette(call, call.constant("indices"), table)};
    const int64_t entries = table->shape.count();
    const int bits = std::countr_zero(static_cast<uint64_t>(entries));
    const std::optional<DType> dtype = unsigned_dtype(bits);
    if (!dtype || bits > 8 || table->shape != Shape{1 << bits}) {
      fail("'lut' has shape {}; expected 2, 4, 16, 64 or 256 entries", table->shape);
    }
    const ConstantPtr indices = unpack(call, "indices", *dtype);
    const Shape table_shape = Shape::filled(indices->shape.rank(), 1).append(Shape{entries, 1});
    return {make_palette(call, indices, reinterpret(table, {table->dtype, table_shape}))};
  }
};

// constexpr_sparse_to_dense(nonzero_data, mask, shape) before iOS 18, and then (nonzero_data, mask)
struct SparseToDense {
  static constexpr std::string_view name = "constexpr_sparse_to_dense";
  static constexpr int since = 16;
  static constexpr Param params[] = {{"nonzero_data", kPart}, {"mask", kInt | kStored}, {"shape", kInt | kOptional}};
  static constexpr Properties properties = kConstexprProperties;

  static Constants fold_constexpr(const Call& call) {
    const ConstantPtr mask = call.has("shape") ? unpack(call, "mask", DType::kUint1) : call.constant("mask");
    return {make_sparse(mask, call.constant("nonzero_data"))};
  }
};

// constexpr_lut_to_sparse(indices_mask, indices_nonzero_data, lut, vector_axis = none)
struct LutToSparse {
  static constexpr std::string_view name = "constexpr_lut_to_sparse";
  static constexpr int since = 18;
  static constexpr Param params[] = {{"indices_mask", kInt | kStored},
                                     {"indices_nonzero_data", kInt | kStored},
                                     {"lut", kPart},
                                     {"vector_axis", kInt | kOptional}};
  static constexpr Properties properties = kConstexprProperties;

  /// Repeats each bit along `axis` until the mask has that shape.
  static ConstantPtr stretch(const Constant& mask, const Shape& shape, int axis) {
    const int64_t count = shape.count();
    check_allocation(stored_bytes(DType::kUint1, count));
    std::vector<std::byte> bytes(stored_bytes(DType::kUint1, count));
    const std::span<const std::byte> from = mask.as<Dense>()->bytes;
    const int64_t inner = shape.count(axis + 1, shape.rank());
    for (int64_t bit = 0, row = 0; bit < count; ++row) {
      const int64_t first = row / (shape[axis] / mask.shape[axis]) * inner;
      for (int64_t source = first; source < first + inner; ++source, ++bit) {
        bytes[bit / 8] |= ((from[source / 8] >> (source % 8)) & std::byte{1}) << (bit % 8);
      }
    }
    return make_constant({DType::kUint1, shape}, std::move(bytes));
  }

  static Constants fold_constexpr(const Call& call) {
    ConstantPtr mask = call.constant("indices_mask");
    const ConstantPtr indices = make_sparse(mask, call.constant("indices_nonzero_data"));
    const ConstantPtr dense = make_palette(call, indices, call.constant("lut"));
    if (dense->shape != mask->shape) mask = stretch(*mask, dense->shape, dense->as<Palette>()->vector_axis);
    return mask_and_values(mask, dense);
  }
};

// constexpr_sparse_blockwise_shift_scale(data_mask, nonzero_data, scale, offset = 0)
struct SparseBlockwiseShiftScale {
  static constexpr std::string_view name = "constexpr_sparse_blockwise_shift_scale";
  static constexpr int since = 18;
  static constexpr Param params[] = {{"data_mask", kInt | kStored},
                                     {"nonzero_data", kPart},
                                     {"scale", kFloat | kStored},
                                     {"offset", kPart | kOptional}};
  static constexpr Properties properties = kConstexprProperties;

  static Constants fold_constexpr(const Call& call) {
    const ConstantPtr mask = call.constant("data_mask");
    return mask_and_values(mask, shift_and_scale(call, make_sparse(mask, call.constant("nonzero_data"))));
  }
};

}  // namespace

std::string storage_form(const ir::Op& op, const ir::Function& function) {
  if (!has_trait(op, kConstexpr)) return {};
  const std::string_view prefix = op.kind.find("sparse") != std::string::npos ? "sparse " : "";
  if (const ir::ValueId table = op.arg("lut"); table != ir::kNoValue && function.type(table).shape.rank() > 0) {
    const Shape& shape = function.type(table).shape;
    const auto entries = static_cast<std::uint64_t>(shape[std::max(shape.rank() - 2, 0)]);
    return fmt::format("{}{}-bit palette", prefix, std::countr_zero(entries));
  }
  for (const char* param : {"quantized_data", "data", "nonzero_data", "source_val"}) {
    if (op.arg(param) == ir::kNoValue) continue;
    return fmt::format("{}{}{}", prefix, to_string(function.type(op.arg(param)).dtype),
                       op.arg("scale") != ir::kNoValue ? " affine" : "");
  }
  return op.kind;
}

Family compressed_ops() {
  return family<AffineDequantize, BlockwiseShiftScale, Cast, LutToDense, SparseToDense, LutToSparse,
                SparseBlockwiseShiftScale>();
}

}  // namespace milrun::ops
