#include "diagnose/runner.h"

#include <algorithm>
#include <numeric>

#include "importers/model_file.h"
#include "importers/random_weights.h"
#include "ops/evaluate.h"
#include "ops/registry.h"
#include "passes/verify.h"
#include "runtime/describe.h"
#include "runtime/inputs.h"
#include "runtime/sequences.h"

namespace milrun::diagnose {
namespace {

std::vector<StateBuffer*> addresses_of(std::vector<StateBuffer>& states) {
  std::vector<StateBuffer*> addresses;
  addresses.reserve(states.size());
  for (StateBuffer& state : states) addresses.push_back(&state);
  return addresses;
}

}  // namespace

LoadedModel::LoadedModel(const std::filesystem::path& path, const Options& options) : name(path.string()) {
  importers::ModelFile file = importers::read_model(path);
  source = file.program.source;
  const size_t index = runtime::choose_function(runtime::describe(file.program), options.function, name);
  passes::check_ops_exist(file.program.functions[index], source);
  if (options.random_weights) {
    importers::bind_random_weights(file.program, options.seed);
  } else {
    file.weights.bind(file.program);
  }
  function = std::move(file.program.functions[index]);
  if (file.program.with_sequences) function = *file.program.with_sequences;
}

Runner::Runner(const LoadedModel& model, const ir::Function& function, const Options& options,
               runtime::CompiledFunction::Decisions decisions, bool optimize)
    : name_(model.name),
      compiled_(
          function, model.source,
          {.precision = options.precision, .threads = options.threads, .optimize = optimize, .device = options.device},
          budget_, decisions) {}

std::vector<Tensor> Runner::accept(const InputSet& inputs) const {
  try {
    const FunctionInfo& info = function().info;
    return runtime::accept_inputs(
        info, function().is_neural_network ? runtime::with_sequence_axes(info, inputs.tensors) : inputs.tensors);
  } catch (const Error& error) {
    rethrow_at(inputs.name.empty() ? name_ : fmt::format("{}: {}", name_, inputs.name), error);
  }
}

std::vector<StateBuffer> Runner::make_states(const TensorMap& given) const {
  const std::vector<Feature>& features = function().info.states;
  for (const TensorMap::Entry& entry : given) {
    if (std::ranges::find(features, entry.first, &Feature::name) == features.end())
      fail_input("{} has no state '{}'; is the state from another model?", name_, entry.first);
  }
  std::vector<StateBuffer> states;
  for (const Feature& feature : features) {
    const Shape shape = Shape::of(feature.shape);
    if (!shape.is_static()) fail("{}: state '{}' has the shape {}, which must be fixed", name_, feature.name, shape);
    StateBuffer& state = states.emplace_back(TensorType{feature.dtype, shape});
    const Tensor* start = given.find(feature.name);
    if (start == nullptr) continue;
    if (start->shape() != feature.shape)
      fail_input("{}: state '{}' has shape {}; the model keeps {}", name_, feature.name,
                 milrun::to_string(start->shape()), shape);
    const Tensor converted = start->to(feature.dtype);
    state.assign(converted.data());
  }
  return states;
}

TensorMap Runner::call(std::span<const Tensor> inputs, std::vector<StateBuffer>& states,
                       FunctionRef<void(Snapshot)> watch, const std::function<bool()>& cancelled) const {
  SteppedCall call(*this, inputs, states, cancelled);
  while (const std::optional<Snapshot> snapshot = call.next()) watch(*snapshot);
  return call.finish();
}

TensorMap Runner::call(std::span<const Tensor> inputs, std::vector<StateBuffer>& states,
                       const std::function<bool()>& cancelled) const {
  return compiled_.call(inputs, addresses_of(states), {.cancelled = &cancelled});
}

SteppedCall::SteppedCall(const Runner& runner, std::span<const Tensor> inputs, std::vector<StateBuffer>& states,
                         const std::function<bool()>& cancelled)
    : states_(addresses_of(states)) {
  keeping_error([&] {
    execution_.emplace(runner.compiled_, inputs, states_,
                       runtime::CallContext{.cancelled = &cancelled, .keeps_operands = true});
  });
}

void SteppedCall::keeping_error(FunctionRef<void()> action) {
  try {
    action();
  } catch (const Error& error) {
    if (error.kind() == Error::Kind::kCancelled) throw;
    error_ = std::current_exception();
    execution_.reset();
  }
}

std::optional<Snapshot> SteppedCall::next() {
  while (execution_) {
    const runtime::Step* step = nullptr;
    keeping_error([&] { step = execution_->step(); });
    if (step == nullptr) break;
    if (!step->is_shape_only && step->def().since != ops::kInternalOp) return Snapshot{step, execution_->values()};
  }
  return std::nullopt;
}

TensorMap SteppedCall::finish() {
  if (error_) std::rethrow_exception(error_);
  return execution_->finish();
}

ConstantPtr rerun(Snapshot snapshot, std::span<const Replacement> replacements) {
  ops::Binding binding = snapshot.step->binding;
  std::vector<ops::Operand> table;
  table.reserve(binding.operands.size());
  for (const ir::ValueId id : binding.operands) table.push_back(snapshot.table[id]);
  std::iota(binding.operands.begin(), binding.operands.end(), 0);
  for (size_t param = 0; param < binding.def->params.size(); ++param) {
    const auto found = std::ranges::find(replacements, binding.def->params[param].name.text, &Replacement::param);
    if (found == replacements.end()) continue;
    table[binding.starts[param]] = ops::operand_of({"", ir::Type{*found->constant}, found->constant});
  }
  ops::Types types;
  for (const ir::ValueId id : snapshot.op().outputs)
    types.push_back({snapshot.table[id].dtype, snapshot.table[id].shape});
  return ops::evaluate(binding, table, types).front();
}

}  // namespace milrun::diagnose
