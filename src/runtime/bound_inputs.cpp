#include "runtime/bound_inputs.h"

#include "passes/split_fixed.h"

namespace milrun::runtime {
namespace {

std::vector<bool> which_are_given(const FunctionInfo& function, const TensorMap& inputs) {
  std::vector<bool> is_given;
  is_given.reserve(function.inputs.size());
  for (const Feature& input : function.inputs) is_given.push_back(inputs.find(input.name) != nullptr);
  return is_given;
}

}  // namespace

InputSplit::InputSplit(const CompiledFunction& whole, std::vector<bool> is_bound)
    : is_bound(std::move(is_bound)), unbound(whole.plan().function.info) {
  const CompiledFunction::Interface& interface = whole.interface();
  CompiledFunction::Interface first;
  CompiledFunction::Interface second{{}, interface.states, interface.results};
  FunctionInfo bound{unbound.name};
  const std::vector<Feature> inputs = std::exchange(unbound.inputs, {});
  for (size_t i = 0; i < inputs.size(); ++i) {
    (this->is_bound[i] ? bound : unbound).inputs.push_back(inputs[i]);
    (this->is_bound[i] ? first : second).inputs.push_back(interface.inputs[i]);
  }
  passes::SplitFunction split = passes::split_fixed(whole.plan().function, first.inputs);
  split.once.info = std::move(bound);
  split.rest.info = unbound;
  for (const ir::ValueId id : split.once.body.results) {
    const Feature passed{.name = std::to_string(id), .dtype = split.rest.type(id).dtype};
    first.results.push_back(first.results.size());
    split.once.info.outputs.push_back(passed);
    second.inputs.push_back(id);
    split.rest.info.inputs.push_back(passed);
  }
  once = std::make_unique<const CompiledFunction>(std::move(split.once), std::move(first), whole);
  rest = std::make_unique<const CompiledFunction>(std::move(split.rest), std::move(second), whole);
}

BindableFunction::~BindableFunction() {
  for (const InputSplit* split = splits_.load(); split != nullptr;) delete std::exchange(split, split->next);
}

const InputSplit& BindableFunction::split_for(const std::vector<bool>& is_bound) const {
  std::unique_ptr<InputSplit> made;
  for (const InputSplit* head = splits_.load();;) {
    for (const InputSplit* split = head; split != nullptr; split = split->next) {
      if (split->is_bound == is_bound) return *split;
    }
    if (!made) made = std::make_unique<InputSplit>(*this, is_bound);
    made->next = head;
    if (splits_.compare_exchange_weak(head, made.get())) return *made.release();
  }
}

BoundInputs::BoundInputs(const BindableFunction& function, TensorMap inputs)
    : inputs_(std::move(inputs)), split_(function.split_for(which_are_given(function.plan().function.info, inputs_))) {
  std::vector<Tensor> ordered;
  for (const Feature& input : split_.once->plan().function.info.inputs) ordered.push_back(inputs_.at(input.name));
  for (const auto& [name, tensor] : split_.once->call(ordered, {}, {})) derived_.push_back(tensor);
  const auto& gpu = function.plan().gpu;
  if (!gpu) return;
  for (const Tensor& tensor : derived_) {
    const DType wide = is_float(tensor.dtype()) ? DType::kFp32 : DType::kInt32;
    const Tensor words = bits_of(tensor.dtype()) == 32 ? tensor : tensor.to(wide);
    uploaded_.push_back(gpu->upload({static_cast<const std::byte*>(words.data()), words.size() * sizeof(Word)}));
  }
}

TensorMap BoundInputs::call(std::span<const Tensor> inputs, std::span<StateBuffer* const> states,
                            const CallContext& context) const {
  std::vector<Tensor> all(inputs.begin(), inputs.end());
  all.insert(all.end(), derived_.begin(), derived_.end());
  CallContext with_uploads = context;
  with_uploads.uploaded_inputs = uploaded_;
  return split_.rest->call(all, states, with_uploads);
}

}  // namespace milrun::runtime
