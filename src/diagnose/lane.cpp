#include "diagnose/lane.h"

#include <algorithm>
#include <numeric>

#include "importers/model_file.h"
#include "ops/evaluate.h"
#include "ops/registry.h"
#include "passes/verify.h"
#include "runtime/describe.h"
#include "runtime/inputs.h"
#include "runtime/observer.h"
#include "runtime/random_weights.h"

namespace milrun::diagnose {
namespace {

class Watcher : public runtime::Observer {
 public:
  explicit Watcher(FunctionRef<void(Moment)> watch) : watch_(watch) {}

  void before(const runtime::Step& /*step*/) override {}
  void after(const runtime::Plan& /*plan*/, const runtime::Step& step, const ops::Operand* table) override {
    if (!step.is_shape_only && step.binding.def->since != ops::kInternalOp) watch_({&step, table});
  }

 private:
  FunctionRef<void(Moment)> watch_;
};

}  // namespace

Subject::Subject(const std::filesystem::path& path, const Options& options) : name(path.string()) {
  importers::ModelFile file = importers::read_model(path);
  source = file.program.source;
  const size_t index = runtime::choose_function(runtime::describe(file.program), options.function, name);
  passes::check_ops_exist(file.program.functions[index], source);
  if (options.random_weights) {
    runtime::bind_random_weights(file.program, options.seed);
  } else {
    file.weights.bind(file.program);
  }
  function = std::move(file.program.functions[index]);
}

Lane::Lane(const Subject& subject, const ir::Function& function, Precision precision, int threads,
           runtime::CompiledFunction::Decisions decisions)
    : name_(subject.name),
      compiled_(function, subject.source, {.precision = precision, .threads = threads, .optimize = false}, budget_,
                decisions) {}

std::vector<Tensor> Lane::accept(const InputSet& inputs) const {
  try {
    return runtime::accept_inputs(function().info, inputs.tensors);
  } catch (const Error& error) {
    rethrow_at(inputs.name.empty() ? name_ : fmt::format("{}: {}", name_, inputs.name), error);
  }
}

std::vector<StateBuffer> Lane::make_states(const TensorMap& given) const {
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

TensorMap Lane::call(std::span<const Tensor> inputs, std::vector<StateBuffer>& states, FunctionRef<void(Moment)> watch,
                     const std::function<bool()>& cancelled) const {
  std::vector<StateBuffer*> buffers(states.size());
  std::ranges::transform(states, buffers.begin(), [](StateBuffer& state) { return &state; });
  Watcher watcher(watch);
  return compiled_.call(inputs, buffers, cancelled);
}

ConstantPtr rerun(Moment moment, std::span<const Replacement> replacements) {
  ops::Binding binding = moment.step->binding;
  std::vector<ops::Operand> table;
  table.reserve(binding.operands.size());
  for (const ir::ValueId id : binding.operands) table.push_back(moment.table[id]);
  std::iota(binding.operands.begin(), binding.operands.end(), 0);
  for (size_t param = 0; param < binding.def->params.size(); ++param) {
    const auto found = std::ranges::find(replacements, binding.def->params[param].key.text, &Replacement::param);
    if (found == replacements.end()) continue;
    table[binding.starts[param]] = ops::operand_of({"", ir::Type{*found->constant}, found->constant});
  }
  ops::Types types;
  for (const ir::ValueId id : moment.op().outputs) types.push_back({moment.table[id].dtype, moment.table[id].shape});
  return ops::evaluate(binding, table, types).front();
}

}  // namespace milrun::diagnose
