#include "runtime/compiled_function.h"

#include <algorithm>

#include "core/thread_pool.h"
#include "kernels/convert.h"
#include "passes/pipeline.h"
#include "passes/round_dequantized.h"
#include "passes/verify.h"

namespace milrun::runtime {
namespace {

/// Where each feature's value is among `ids`.
std::vector<size_t> positions_of(const std::vector<Feature>& features, const std::vector<ir::ValueId>& ids,
                                 const ir::Function& function, std::string_view source) {
  std::vector<size_t> positions;
  for (const Feature& feature : features) {
    const auto found = std::ranges::find(ids, feature.name, [&](ir::ValueId id) { return function.values[id].name; });
    if (found == ids.end())
      fail("{}: the model's description names '{}', which function '{}' lacks", source, feature.name,
           function.info.name);
    if (function.type(*found).kind == ir::ValueKind::kList || feature.dtype == DType::kString ||
        bits_of(feature.dtype) < 8) {
      fail("{}: '{}' is {}, which cannot be passed in or out", source, feature.name, to_string(function.type(*found)));
    }
    positions.push_back(found - ids.begin());
  }
  return positions;
}

std::vector<ir::ValueId> params_of(const std::vector<Feature>& features, const ir::Function& function,
                                   std::string_view source) {
  std::vector<ir::ValueId> ids;
  for (const size_t position : positions_of(features, function.body.params, function, source))
    ids.push_back(function.body.params[position]);
  return ids;
}

ir::Function lower(ir::Function function, std::string_view source, const Options& options, passes::CopyBudget& budget) {
  for (const ir::ValueId id : function.body.results) {
    if (function.type(id).kind == ir::ValueKind::kState)
      fail("{}: the output '{}' is a state; return what read_state gives", source, function.values[id].name);
  }
  passes::verify(function, source);
  passes::run_passes(function, source, options.optimize && options.precision != Precision::kFp16);
  if (options.precision == Precision::kFp16) passes::round_dequantized(function, source);
  passes::budget_copies(function, source, budget);
  return function;
}

int thread_count(int asked) {
  if (asked < 0 || asked > kMaxThreads)
    fail_input("{} threads were asked for; the number must be from 1 to {}, or 0 for all", asked, kMaxThreads);
  return asked > 0 ? asked : std::min(available_cpus(), kMaxThreads);
}

Precision precision_of(const Options& options) {
  return options.optimize || options.precision == Precision::kFp16 ? options.precision : Precision::kFp32;
}

}  // namespace

CompiledFunction::CompiledFunction(const ir::Function& function, const std::string& source, const Options& options,
                                   passes::CopyBudget& budget)
    : input_ids_(params_of(function.info.inputs, function, source)),
      state_ids_(params_of(function.info.states, function, source)),
      result_positions_(positions_of(function.info.outputs, function.body.results, function, source)),
      threads_(thread_count(options.threads)),
      plan_(lower(function, source, options, budget), source, precision_of(options)) {}

CompiledFunction::~CompiledFunction() {
  for (const std::atomic<Executor*>& slot : idle_) delete slot.load();
}

std::unique_ptr<Executor> CompiledFunction::take_executor() const {
  for (std::atomic<Executor*>& slot : idle_) {
    if (slot.load(std::memory_order_relaxed) == nullptr) continue;
    if (Executor* executor = slot.exchange(nullptr)) return std::unique_ptr<Executor>(executor);
  }
  return std::make_unique<Executor>(plan_, threads_);
}

void CompiledFunction::keep_executor(std::unique_ptr<Executor> executor) const {
  for (std::atomic<Executor*>& slot : idle_) {
    executor.reset(slot.exchange(executor.release()));
    if (!executor) return;
  }
}

TensorMap CompiledFunction::call(std::span<const Tensor> inputs, std::span<StateBuffer* const> states,
                                 const std::function<bool()>& cancelled) const {
  std::unique_ptr<Executor> executor = take_executor();
  for (size_t i = 0; i < states.size(); ++i) executor->set_state(state_ids_[i], *states[i]);
  TensorMap outputs;
  try {
    outputs = run(*executor, inputs, cancelled);
  } catch (...) {
    for (StateBuffer* state : states) state->roll_back();
    executor->finish(false);
    keep_executor(std::move(executor));
    throw;
  }
  for (StateBuffer* state : states) state->commit();
  executor->finish(true);
  keep_executor(std::move(executor));
  return outputs;
}

TensorMap CompiledFunction::run(Executor& executor, std::span<const Tensor> inputs,
                                const std::function<bool()>& cancelled) const {
  constexpr int64_t kGrain = 4 * kernels::kStreamGrain;
  const FunctionInfo& info = plan_.function.info;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const ir::Type& declared = plan_.function.type(input_ids_[i]);
    const Shape shape = Shape::of(inputs[i].shape());
    // The passes rely on the program's own types, which a model's description could contradict.
    if (declared.has_rank && !fits(shape, declared.shape)) {
      fail_input("{}: input '{}' has shape {}; the program takes {}", plan_.source, info.inputs[i].name, shape,
                 declared.shape);
    }
    const Tensor converted = inputs[i].to(declared.dtype);
    if (bits_of(declared.dtype) == 32 && converted.data() == inputs[i].data()) {
      executor.borrow_input(input_ids_[i], shape, converted.data());
      continue;
    }
    Word* words = executor.allocate_input(input_ids_[i], shape);
    parallel_ranges(threads_, converted.size(), kGrain, [&](int64_t begin, int64_t end) {
      kernels::widen(declared.dtype, converted.data(), begin, end - begin, words + begin);
    });
  }
  executor.run(cancelled);
  TensorMap outputs;
  for (size_t i = 0; i < info.outputs.size(); ++i) {
    const TensorRef& result = executor.result(result_positions_[i]);
    const DType wanted = info.outputs[i].dtype;
    Tensor output(is_float(wanted) == result.is_float() ? wanted : result.dtype, result.shape.to_vector());
    parallel_ranges(threads_, output.size(), kGrain, [&](int64_t begin, int64_t end) {
      kernels::narrow(output.dtype(), result.words() + begin, end - begin,
                      static_cast<std::byte*>(output.data()) + stored_bytes(output.dtype(), begin));
    });
    outputs.set(info.outputs[i].name, output.to(wanted));
  }
  return outputs;
}

}  // namespace milrun::runtime
