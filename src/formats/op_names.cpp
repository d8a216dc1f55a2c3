#include "formats/op_names.h"

#include <algorithm>

#include "formats/model_proto.h"
#include "formats/proto_fields.h"
#include "formats/protobuf.h"

namespace milrun::formats {
namespace {

using OpNames = std::map<std::string, std::string>;

void add_op_names(const ProtoMessage& block, OpNames& names) {
  using namespace fields;
  for (const ProtoMessage& op : block.messages(BlockField::kOperations)) {
    if (op.text(OperationField::kType) != "const") continue;
    for (const auto& [key, value] : op.map(OperationField::kAttributes)) {
      if (key != "name") continue;
      const ProtoMessage tensor = value.message(ValueField::kImmediate).message(ImmediateField::kTensor);
      names.emplace(op.message(OperationField::kOutputs).text(NamedTypeField::kName),
                    tensor.message(ElementsField::kStrings).text(kContents));
    }
  }
}

/// Apple's compiler writes each as: TYPE RESULT = const()[name = TYPE("NAME"), ...
OpNames op_names_in_text(std::string_view text) {
  constexpr std::string_view kMiddle = " = const()[name = ";
  OpNames names;
  for (size_t at = text.find(kMiddle); at != std::string_view::npos; at = text.find(kMiddle, at + 1)) {
    const size_t result = text.rfind(' ', at - 1) + 1;
    const size_t name = text.find('"', at) + 1;
    if (name > 0) names.emplace(text.substr(result, at - result), text.substr(name, text.find('"', name) - name));
  }
  // milrun's own compiler names each op after its result, which the package that coremltools reads does not.
  for (auto& [result, name] : names) {
    if (name.starts_with("var_") && name.find_first_of("0123456789") == 4) name.replace(0, 3, "op");
  }
  return names;
}

}  // namespace

OpNames const_op_names(const ModelLocation& location, const std::string& function) {
  if (location.form == ModelLocation::kText) return op_names_in_text(location.file.text());
  if (location.form == ModelLocation::kCompiled) {
    const std::string program = location.folder + kProgramFile;
    return location.bundle->has(program) ? op_names_in_text(location.bundle->contents(program).text()) : OpNames();
  }
  OpNames names;
  const ProtoMessage program = ProtoMessage(location.file.text()).message(kMlProgram);
  for (const auto& [name, own] : program.map(fields::ProgramField::kFunctions)) {
    if (name != function) continue;
    for (const auto& [opset, block] : own.map(fields::FunctionField::kSpecializations)) add_op_names(block, names);
  }
  return names;
}

}  // namespace milrun::formats
