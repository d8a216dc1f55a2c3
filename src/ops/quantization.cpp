// Between floats and 8-bit integers, at run time.
#include "ops/elementwise.h"

namespace milrun::ops {
namespace {

using enum Opcode;

constexpr Param kQuantize[] = {{"input", kFloat | kStrided},
                               {"scale", kFloat | kData},
                               {"zero_point", kInt | kData | kOptional},
                               {"axis", kInt | kOptional},
                               {"output_dtype", kString}};
constexpr Param kDequantize[] = {{"input", kInt | kStrided},
                                 {"scale", kFloat | kData},
                                 {"zero_point", kInt | kData | kOptional},
                                 {"axis", kInt | kOptional}};

Term parameter(const Call& call, Lowering& f, ParamName param) {
  const Operand& input = call.tensor("input");
  if (call.tensor(param).rank() == 0) return f.read(call.tensor(param));
  return read_along(call, f, param, input, normalize_axis(call.integer("axis"), input.rank()));
}

// clip(round(input / scale) + zero_point)
Term quantize(const Call& call, Lowering& f) {
  const bool is_signed = call.choice("output_dtype", {"uint8", "int8"}) == 1;
  const Term input = f.read(call.tensor("input"));
  Term level = f.apply(kRound, f.apply(kDiv, input, parameter(call, f, "scale")));
  if (call.has("zero_point")) level = f.apply(kAdd, level, f.to_float(parameter(call, f, "zero_point")));
  const Term low = f.number(is_signed ? INT8_MIN : 0);
  const Term high = f.number(is_signed ? INT8_MAX : UINT8_MAX);
  return f.apply(kToInt, f.apply(kClamp, level, low, high)).as(is_signed ? DType::kInt8 : DType::kUint8);
}

// (input - zero_point) * scale
Term dequantize(const Call& call, Lowering& f) {
  Term level = f.read(call.tensor("input"));
  if (call.has("zero_point")) level = f.apply(kSubInt, level, parameter(call, f, "zero_point"));
  const Term scale = parameter(call, f, "scale");
  return f.apply(kMul, scale, f.to_float(level));
}

}  // namespace

Family quantization_ops() {
  static constexpr OpDef kDefs[] = {elementwise<quantize>("quantize", kQuantize, kNoTraits, 17),
                                    elementwise<dequantize>("dequantize", kDequantize, kNoTraits, 17)};
  return kDefs;
}

}  // namespace milrun::ops
