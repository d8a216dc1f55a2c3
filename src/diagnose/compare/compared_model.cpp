#include "diagnose/compare/compared_model.h"

#include <algorithm>

#include "diagnose/half_precision.h"
#include "diagnose/keep_fp32.h"
#include "formats/mil_names.h"
#include "formats/op_names.h"
#include "importers/model_parts.h"
#include "runtime/sequences.h"

namespace milrun::diagnose {

const Tensor* find_counterpart(const TensorMap& tensors, const std::string& name) {
  if (const Tensor* same = tensors.find(name)) return same;
  const std::string wanted = formats::as_mil_name(name);
  for (const auto& [other, tensor] : tensors) {
    if (formats::as_mil_name(other) == wanted) return &tensor;
  }
  return nullptr;
}

InputSet adapted(const FunctionInfo& function, const InputSet& given) {
  const std::vector<Feature>& features = function.inputs;
  const auto mil_name_of = [](const Feature& feature) { return formats::as_mil_name(feature.name); };
  InputSet own{.name = given.name};
  for (const auto& [name, tensor] : given.tensors) {
    auto input = std::ranges::find(features, name, &Feature::name);
    if (input == features.end()) input = std::ranges::find(features, formats::as_mil_name(name), mil_name_of);
    own.tensors.set(input == features.end() ? name : input->name, tensor);
  }
  if (!function.takes_rows) own.tensors = runtime::with_sequence_axes(function, std::move(own.tensors));
  return own;
}

SteppedModel::SteppedModel(const std::string& path, const Options& options)
    : loaded(path, options),
      runner(loaded, options.precision == Precision::kFp16 ? as_run_in_fp16(loaded) : loaded.function, options),
      flow(runner.function()),
      op_names(formats::const_op_names(formats::locate_model(path), loaded.function.info.name)) {
  for (const ir::Op* op : flow.ops()) {
    for (const ValueId id : op->outputs) {
      const ir::Value& value = flow.value(id);
      if (flow.is_nested(id) || value.type.kind != ir::ValueKind::kTensor || value.type.dtype == DType::kString)
        continue;
      inner.push_back(id);
      by_name[value.name] = id;
    }
  }
  // An fp16 conversion adds a suffix to the names of the fp32 one, so a tensor is also found without that suffix.
  for (const ValueId id : inner) by_name.emplace(name_before_casts(flow.value(id).name), id);
  // The conversion of a NeuralNetwork makes identifiers of its names.
  for (const ValueId id : inner) by_name.emplace(formats::as_mil_name(flow.value(id).name), id);
}

ValueId SteppedModel::find(const std::string& name) const {
  auto found = by_name.find(name);
  if (found == by_name.end()) found = by_name.find(std::string(name_before_casts(name)));
  if (found == by_name.end()) found = by_name.find(formats::as_mil_name(name));
  return found == by_name.end() ? kNoValue : found->second;
}

std::string SteppedModel::weight_name(ValueId id) const {
  const std::string& result = flow.value(id).name;
  const auto found = op_names.find(result);
  return found == op_names.end() || found->second.empty() ? result : found->second;
}

std::vector<Tensor> SteppedModel::accept(const InputSet& given) const {
  return runner.accept(adapted(runner.function().info, given));
}

ComparedModel::ComparedModel(const std::string& path, const Options& options)
    : model_(path, options), state_(model_.make_state()) {
  if (!importers::is_mil(importers::read_parts(formats::locate_model(path), path))) return;
  stepped_ = std::make_unique<const SteppedModel>(path, options);
  if (options.precision == Precision::kFp16 && stepped_->loaded.function.is_neural_network)
    stepped_states_ = stepped_->runner.make_states({});
}

TensorMap ComparedModel::call(const InputSet& inputs, const std::function<bool()>& cancelled) {
  if (stepped_states_) return stepped_->runner.call(stepped_->accept(inputs), *stepped_states_, cancelled);
  try {
    return model_.predict(adapted(model_.function(), inputs).tensors, {.state = &state_, .cancelled = cancelled});
  } catch (const Error& error) {
    if (inputs.name.empty() || error.kind() == Error::Kind::kCancelled) throw;
    rethrow_at(inputs.name, error);
  }
}

}  // namespace milrun::diagnose
