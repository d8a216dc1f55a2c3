#include "formats/mil_proto.h"

#include <algorithm>

#include "formats/checked_growth.h"
#include "formats/element_packer.h"
#include "formats/interface.h"
#include "formats/proto_fields.h"

namespace milrun::formats {
namespace {

using namespace fields;

DType dtype_of(int64_t code) {
  for (const auto& [known, dtype] : kDataTypes) {
    if (known == code) return dtype;
  }
  fail("the element type {} is unknown", code);
}

int case_of_type(const ProtoMessage& type) {
  return type.case_of(
      {TypeField::kTensor, TypeField::kList, TypeField::kTuple, TypeField::kDictionary, TypeField::kState});
}

ir::Type read_tensor_type(const ProtoMessage& type) {
  if (case_of_type(type) != TypeField::kTensor) fail("expected a tensor's type");
  const ProtoMessage tensor = type.message(TypeField::kTensor);
  ir::Type result;
  result.dtype = dtype_of(tensor.integer(TensorTypeField::kDataType));
  const int64_t rank = tensor.integer(TensorTypeField::kRank);
  result.has_rank = rank >= 0;
  for (const ProtoMessage& dimension : tensor.messages(TensorTypeField::kDimensions)) {
    if (dimension.case_of({DimensionField::kConstant, DimensionField::kUnknown}) == DimensionField::kConstant) {
      result.shape.push_back(dimension.message(DimensionField::kConstant).integer(kContents));
      if (result.shape.back() < 0) fail("a dimension has the size {}", result.shape.back());
    } else {
      const bool is_variadic = dimension.message(DimensionField::kUnknown).integer(kContents) != 0;
      result.has_rank = result.has_rank && !is_variadic;
      result.shape.push_back(kUnknownDim);
    }
  }
  if (result.has_rank && rank != result.shape.rank())
    fail("a type has rank {} and {} dimensions", rank, result.shape.rank());
  if (!result.has_rank) result.shape = {};
  check_countable(result.shape);
  return result;
}

ir::Type read_type(const ProtoMessage& type) {
  const int field = case_of_type(type);
  if (field != TypeField::kList && field != TypeField::kState) return read_tensor_type(type);
  ir::Type result = read_tensor_type(type.message(field).message(kContents));
  result.kind = field == TypeField::kList ? ir::ValueKind::kList : ir::ValueKind::kState;
  return result;
}

int case_of_elements(const ProtoMessage& tensor) {
  return tensor.case_of({ElementsField::kFloats, ElementsField::kInts, ElementsField::kBools, ElementsField::kStrings,
                         ElementsField::kLongInts, ElementsField::kDoubles, ElementsField::kBytes});
}

void add_elements(const ProtoMessage& tensor, ElementPacker& packer) {
  const int field = case_of_elements(tensor);
  const ProtoMessage elements = tensor.message(field);
  if (field == ElementsField::kFloats) {
    for (const float value : elements.floats(kContents)) packer.add_float(value);
  } else if (field == ElementsField::kDoubles) {
    for (const double value : elements.doubles(kContents)) packer.add_float(value);
  } else if (field == ElementsField::kStrings) {
    for (const ProtoMessage& value : elements.messages(kContents)) packer.add_string(std::string(value.bytes()));
  } else if (field != ElementsField::kBytes) {
    for (int64_t value : elements.integers(kContents)) {
      // A writer need not extend the sign of an int32.
      if (field == ElementsField::kInts && is_signed_integer(packer.dtype())) value = static_cast<int32_t>(value);
      packer.dtype() == DType::kUint64 ? packer.add_unsigned(value) : packer.add_integer(value);
    }
  }
}

ConstantPtr read_constant(const ProtoMessage& value, BlobTable& blobs) {
  ir::Type type = read_type(value.message(ValueField::kType));
  if (type.kind == ir::ValueKind::kState || !type.is_static()) fail("a constant cannot be {}", to_string(type));
  if (value.case_of({ValueField::kImmediate, ValueField::kBlob}) == ValueField::kBlob) {
    const ProtoMessage blob = value.message(ValueField::kBlob);
    return blobs.get(type, std::string(blob.text(BlobField::kFileName)), blob.integer(BlobField::kOffset));
  }
  const ProtoMessage immediate = value.message(ValueField::kImmediate);
  const ProtoMessage tensor = immediate.message(ImmediateField::kTensor);
  if (case_of_elements(tensor) == ElementsField::kBytes && type.dtype != DType::kString) {
    const auto bytes = std::as_bytes(std::span(tensor.message(ElementsField::kBytes).text(kContents)));
    return make_constant(type, {bytes.begin(), bytes.end()});
  }
  ElementPacker packer(type.dtype);
  add_elements(tensor, packer);
  if (type.kind == ir::ValueKind::kList) {
    const std::vector<ProtoMessage> items = immediate.message(ImmediateField::kList).messages(kContents);
    for (const ProtoMessage& item : items) {
      add_elements(item.message(ValueField::kImmediate).message(ImmediateField::kTensor), packer);
    }
    type.shape.insert(0, std::ssize(items));
  }
  return std::move(packer).finish(type.shape);
}

class FunctionReader {
 public:
  FunctionReader(BlobTable& blobs, const OpRules& rules) : blobs_(blobs), rules_(rules) {}

  ir::Function read(std::string_view name, const ProtoMessage& message) && {
    const std::string_view opset = message.text(FunctionField::kOpset);
    function_.info.name = name;
    function_.opset = parse_opset(opset);
    function_.body.params = read_params(message.messages(FunctionField::kInputs));
    const auto bodies = message.map(FunctionField::kSpecializations);
    const auto body = std::ranges::find_if(bodies, [&](const auto& entry) { return entry.first == opset; });
    if (body == bodies.end()) fail("it has no body for its opset, {}", opset);
    read_body(body->second, function_.body);
    rules_.lower(function_);
    derive_interface(function_);
    return std::move(function_);
  }

 private:
  std::vector<ir::ValueId> read_params(const std::vector<ProtoMessage>& declarations) {
    std::vector<ir::ValueId> params;
    params.reserve(declarations.size());
    for (const ProtoMessage& param : declarations) {
      params.push_back(
          symbols_.define(param.text(NamedTypeField::kName), read_type(param.message(NamedTypeField::kType))));
    }
    return params;
  }

  void read_body(const ProtoMessage& message, ir::Block& block) {
    for (const ProtoMessage& op : message.messages(BlockField::kOperations)) {
      try {
        read_op(op, block);
      } catch (const Error& error) {
        const std::vector<ProtoMessage> outputs = op.messages(OperationField::kOutputs);
        const std::string_view result = outputs.empty() ? "" : outputs[0].text(NamedTypeField::kName);
        rethrow_at(fmt::format("{} '{}'", op.text(OperationField::kType), result), error);
      }
    }
    for (const ProtoMessage& name : message.messages(BlockField::kOutputs)) {
      block.results.push_back(symbols_.find(name.bytes()));
    }
  }

  ir::Block read_nested_block(const ProtoMessage& message) {
    ir::Block block;
    symbols_.enter_block();
    block.params = read_params(message.messages(BlockField::kInputs));
    read_body(message, block);
    symbols_.leave_block();
    return block;
  }

  void read_args(const ProtoMessage& message, ir::Op& op) {
    for (const auto& [name, argument] : message.map(OperationField::kInputs)) {
      std::vector<ir::ValueId> values;
      for (const ProtoMessage& binding : argument.messages(kContents)) {
        values.push_back(binding.case_of({BindingField::kName, BindingField::kValue}) == BindingField::kValue
                             ? symbols_.add_literal(read_constant(binding.message(BindingField::kValue), blobs_))
                             : symbols_.find(binding.text(BindingField::kName)));
      }
      add_arg(op, name, std::move(values));
    }
    if (!rules_.takes_attributes(op.kind)) return;
    for (const auto& [name, value] : message.map(OperationField::kAttributes)) {
      if (name != "name") add_arg(op, name, {symbols_.add_literal(read_constant(value, blobs_))});
    }
  }

  void read_const(const ProtoMessage& message, const std::vector<ProtoMessage>& results) {
    ConstantPtr constant;
    for (const auto& [name, value] : message.map(OperationField::kAttributes)) {
      if (name == "val") constant = read_constant(value, blobs_);
    }
    if (!constant || results.size() != 1) fail("a const needs one result and a 'val' attribute");
    const std::string_view name = results[0].text(NamedTypeField::kName);
    symbols_.forget(name);
    symbols_.define_constant(name, read_type(results[0].message(NamedTypeField::kType)), std::move(constant));
  }

  void read_op(const ProtoMessage& message, ir::Block& block) {
    ir::Op op{.kind = std::string(message.text(OperationField::kType)), .line = kNoLine};
    const std::vector<ProtoMessage> results = message.messages(OperationField::kOutputs);
    if (op.kind == "const") return read_const(message, results);
    read_args(message, op);
    for (const ProtoMessage& nested : message.messages(OperationField::kBlocks)) {
      append_checked(op.blocks, read_nested_block(nested));
    }
    for (const ProtoMessage& result : results) {
      const std::string_view name = result.text(NamedTypeField::kName);
      const ProtoMessage type = result.message(NamedTypeField::kType);
      symbols_.forget(name);
      op.outputs.push_back(
          symbols_.define(name, case_of_type(type) == TypeField::kDictionary ? dictionary_type() : read_type(type)));
    }
    append_checked(block.ops, std::move(op));
  }

  BlobTable& blobs_;
  const OpRules& rules_;
  ir::Function function_;
  SymbolTable symbols_{function_};
};

}  // namespace

ir::Program read_mil_proto(const ProtoMessage& message, const OpRules& rules) {
  ir::Program program;
  BlobTable blobs(program);
  for (const auto& [name, function] : message.map(ProgramField::kFunctions)) {
    try {
      add_function(program, FunctionReader(blobs, rules).read(name, function));
    } catch (const Error& error) {
      rethrow_at(fmt::format("function '{}'", name), error);
    }
  }
  if (program.functions.empty()) fail("the program has no function");
  make_default(program, "main");
  return program;
}

}  // namespace milrun::formats
