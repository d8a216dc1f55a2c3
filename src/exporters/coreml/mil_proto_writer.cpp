#include "exporters/coreml/mil_proto_writer.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "core/mapped_file.h"
#include "core/place.h"
#include "exporters/coreml/prepare.h"
#include "formats/proto_fields.h"

namespace milrun::exporters::coreml {
namespace {

using namespace formats;
using namespace formats::fields;

ProtoBuilder dimension_message(int64_t size) {
  if (size == kUnknownDim) return ProtoBuilder().message(DimensionField::kUnknown, {});
  return ProtoBuilder().message(DimensionField::kConstant, ProtoBuilder().integer(kContents, size));
}

ProtoBuilder tensor_type_message(const ir::Type& type) {
  ProtoBuilder tensor;
  tensor.integer(TensorTypeField::kDataType,
                 std::ranges::find(kDataTypes, type.dtype, &std::pair<int, DType>::second)->first);
  tensor.integer(TensorTypeField::kRank, type.has_rank ? type.shape.rank() : -1);
  for (const int64_t size : type.shape) tensor.message(TensorTypeField::kDimensions, dimension_message(size));
  return ProtoBuilder().message(TypeField::kTensor, tensor);
}

ProtoBuilder scalar_type_message(DType dtype) { return tensor_type_message({{dtype, {}}}); }

ProtoBuilder list_type_message(const ProtoBuilder& element, int64_t length) {
  return ProtoBuilder().message(TypeField::kList, ProtoBuilder()
                                                      .message(ListTypeField::kElement, element)
                                                      .message(ListTypeField::kLength, dimension_message(length)));
}

ProtoBuilder type_message(const ir::Type& type) {
  ProtoBuilder tensor = tensor_type_message(type);
  if (type.kind == ir::ValueKind::kTensor) return tensor;
  if (type.kind == ir::ValueKind::kList) return list_type_message(tensor, kUnknownDim);
  return ProtoBuilder().message(TypeField::kState, ProtoBuilder().message(kContents, tensor));
}

int elements_field(DType dtype) {
  switch (dtype) {
    case DType::kBool:
      return ElementsField::kBools;
    case DType::kString:
      return ElementsField::kStrings;
    case DType::kFp32:
      return ElementsField::kFloats;
    case DType::kFp64:
      return ElementsField::kDoubles;
    case DType::kInt16:
    case DType::kUint16:
    case DType::kInt32:
      return ElementsField::kInts;
    case DType::kInt64:
    case DType::kUint64:
      return ElementsField::kLongInts;
    default:
      return ElementsField::kBytes;
  }
}

/// The `Value` of some elements, which are all of them unless they are integers or strings.
ProtoBuilder immediate_message(const Constant& constant, const ProtoBuilder& type, int64_t first, int64_t count) {
  const int field = elements_field(constant.dtype);
  ProtoBuilder elements;
  if (field == ElementsField::kStrings) {
    for (int64_t i = 0; i < count; ++i) elements.text(kContents, constant.as<Strings>()->values[first + i]);
  } else if (field == ElementsField::kBytes || is_float(constant.dtype)) {
    elements.text(kContents, text_of(constant.as<Dense>()->bytes));  // Packed floats are their bytes too.
  } else {
    std::vector<int64_t> values(count);
    for (int64_t i = 0; i < count; ++i) values[i] = static_cast<int64_t>(element_bits(constant, first + i));
    elements.integers(kContents, values);
  }
  return ProtoBuilder()
      .message(ValueField::kType, type)
      .message(ValueField::kImmediate,
               ProtoBuilder().message(ImmediateField::kTensor, ProtoBuilder().message(field, elements)));
}

ProtoBuilder constant_message(const Constant& constant) {
  const ProtoBuilder type = tensor_type_message({constant});
  const auto* dense = constant.as<Dense>();
  if (dense == nullptr || !dense->blob) return immediate_message(constant, type, 0, constant.shape.count());
  ProtoBuilder blob;
  blob.text(BlobField::kFileName, dense->blob->path).integer(BlobField::kOffset, dense->blob->offset);
  return ProtoBuilder().message(ValueField::kType, type).message(ValueField::kBlob, blob);
}

ProtoBuilder labels_message(const Constant& labels) {
  const ProtoBuilder element = scalar_type_message(labels.dtype);
  ProtoBuilder list;
  for (int64_t i = 0; i < labels.shape[0]; ++i) list.message(kContents, immediate_message(labels, element, i, 1));
  return ProtoBuilder()
      .message(ValueField::kType, list_type_message(element, labels.shape[0]))
      .message(ValueField::kImmediate, ProtoBuilder().message(ImmediateField::kList, list));
}

ProtoBuilder binding_message(const ir::Value& value) {
  if (!is_literal(value)) return ProtoBuilder().text(BindingField::kName, value.name);
  const bool is_list = value.type.kind == ir::ValueKind::kList;
  return ProtoBuilder().message(BindingField::kValue, (is_list ? labels_message : constant_message)(*value.constant));
}

ProtoBuilder declaration_message(const ir::Value& value, const ProtoBuilder& type) {
  return ProtoBuilder().text(NamedTypeField::kName, value.name).message(NamedTypeField::kType, type);
}

ProtoBuilder result_type_message(const ir::Function& function, const ir::Op& op, size_t index) {
  if (op.kind != "classify" || index != 1) return type_message(function.type(op.outputs[index]));
  ProtoBuilder dictionary;
  dictionary.message(DictionaryTypeField::kKey, type_message(function.type(op.outputs[0])));
  dictionary.message(DictionaryTypeField::kValue, scalar_type_message(DType::kFp64));
  return ProtoBuilder().message(TypeField::kDictionary, dictionary);
}

ProtoBuilder block_message(const ir::Function& function, const ir::Block& block);

ProtoBuilder op_message(const ir::Function& function, const ir::Op& op) {
  ProtoBuilder message;
  const auto add_attribute = [&](std::string_view name, const Constant& value) {
    message.entry(OperationField::kAttributes, name, constant_message(value).bytes());
  };
  message.text(OperationField::kType, op.kind);
  for (const ir::Arg& arg : op.args) {
    if (has_attribute_operands(op, function.opset) && arg.values.size() == 1 &&
        is_literal(function.values[arg.values[0]])) {
      add_attribute(arg.name, *function.constant(arg.values[0]));
      continue;
    }
    ProtoBuilder bindings;
    for (const ir::ValueId id : arg.values) bindings.message(kContents, binding_message(function.values[id]));
    message.entry(OperationField::kInputs, arg.name, bindings.bytes());
  }
  for (size_t i = 0; i < op.outputs.size(); ++i) {
    message.message(OperationField::kOutputs,
                    declaration_message(function.values[op.outputs[i]], result_type_message(function, op, i)));
  }
  for (const ir::Block& block : op.blocks) message.message(OperationField::kBlocks, block_message(function, block));
  add_attribute("name", *make_string(label_of(op, function)));
  if (op.kind == "const") add_attribute("val", *function.constant(op.outputs[0]));
  return message;
}

void add_params(ProtoBuilder& message, int field, const ir::Function& function, const ir::Block& block) {
  for (const ir::ValueId id : block.params) {
    message.message(field, declaration_message(function.values[id], type_message(function.type(id))));
  }
}

ProtoBuilder block_message(const ir::Function& function, const ir::Block& block) {
  ProtoBuilder message;
  if (&block != &function.body) add_params(message, BlockField::kInputs, function, block);
  for (const ir::ValueId id : block.results) message.text(BlockField::kOutputs, function.values[id].name);
  for (const ir::Op& op : block.ops) message.message(BlockField::kOperations, op_message(function, op));
  return message;
}

ProtoBuilder function_message(ir::Function function) {
  // coremltools takes the order of the inputs from here when it rewrites a model. States come last.
  const std::vector<Feature>& inputs = function.info.inputs;
  std::ranges::sort(function.body.params, {}, [&](ir::ValueId id) {
    return std::pair(std::ranges::find(inputs, function.values[id].name, &Feature::name) - inputs.begin(), id);
  });
  const std::string opset = fmt::format("CoreML{}", function.opset - 10);
  ProtoBuilder message;
  add_params(message, FunctionField::kInputs, function, function.body);
  message.text(FunctionField::kOpset, opset);
  message.entry(FunctionField::kSpecializations, opset, block_message(function, function.body).bytes());
  return message;
}

}  // namespace

ProtoBuilder write_mil_proto(const ir::Program& program) {
  ProtoBuilder message;
  message.integer(ProgramField::kVersion, 1);
  for (const ir::Function& function : program.functions) {
    at_place(fmt::format("function '{}'", function.info.name), [&] {
      message.entry(ProgramField::kFunctions, function.info.name,
                    function_message(prepare_for_writing(function, ClassifierForm::kClassifyOp)).bytes());
    });
  }
  return message;
}

}  // namespace milrun::exporters::coreml
