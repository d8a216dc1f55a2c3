#include "runtime/compiled_function.h"

#include <algorithm>
#include <unordered_map>

#include "core/file_mapping.h"
#include "core/tensor_limit.h"
#include "core/thread_pool.h"
#include "kernels/convert.h"
#include "passes/hoist_casts.h"
#include "passes/keep_small_results.h"
#include "passes/pipeline.h"
#include "passes/repair_types.h"
#include "passes/round_decisions.h"
#include "passes/round_dequantized.h"
#include "passes/verify.h"
#include "runtime/observer.h"
#include "runtime/padding/partial_attention.h"

namespace milrun::runtime {
namespace {

constexpr int64_t kGrain = 4 * kernels::kStreamGrain;

/// Where each feature's value is among `ids`.
std::vector<size_t> positions_of(const std::vector<Feature>& features, const std::vector<ir::ValueId>& ids,
                                 const ir::Function& function, std::string_view source) {
  std::unordered_map<std::string_view, size_t> by_name;
  for (size_t i = 0; i < ids.size(); ++i) by_name.emplace(function.values[ids[i]].name, i);
  std::vector<size_t> positions;
  for (const Feature& feature : features) {
    const auto found = by_name.find(feature.name);
    if (found == by_name.end())
      fail("{}: the model's description names '{}', which function '{}' lacks", source, feature.name,
           function.info.name);
    const ir::Type& type = function.type(ids[found->second]);
    if (type.kind == ir::ValueKind::kList || feature.dtype == DType::kString || bits_of(feature.dtype) < 8) {
      fail("{}: '{}' is {}, which cannot be passed in or out", source, feature.name, to_string(type));
    }
    positions.push_back(found->second);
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

std::set<std::shared_ptr<const FileMapping>> weight_files_of(const ir::Function& function) {
  std::set<std::shared_ptr<const FileMapping>> files;
  std::vector<const Constant*> constants;
  constants.reserve(function.values.size());
  for (const ir::Value& value : function.values) constants.push_back(value.constant.get());
  for (size_t i = 0; i < constants.size(); ++i) {
    if (constants[i] == nullptr) continue;
    if (const Dense* dense = constants[i]->as<Dense>()) {
      if (auto file = FileMapping::of(dense->owner)) files.insert(std::move(file));
    } else {
      std::ranges::copy(constants[i]->parts(), std::back_inserter(constants));
    }
  }
  return files;
}

bool is_optimized(const Options& options) { return options.optimize && options.precision != Precision::kFp16; }

Precision precision_of(const Options& options) {
  return options.optimize || options.precision == Precision::kFp16 ? options.precision : Precision::kFp32;
}

ir::Function lower(ir::Function function, std::string_view source, const Options& options, passes::CopyBudget& budget,
                   CompiledFunction::Decisions decisions) {
  for (const ir::ValueId id : function.body.results) {
    if (function.type(id).kind == ir::ValueKind::kState)
      fail("{}: the output '{}' is a state; return what read_state gives", source, function.values[id].name);
  }
  passes::check_ops_exist(function, source);
  passes::repair_types(function);
  passes::verify(function, source);
  passes::hoist_casts(function);
  const Precision precision = precision_of(options);
  if (precision != Precision::kFp16) passes::restore_divisions(function);
  if (precision != Precision::kFp16 && decisions == CompiledFunction::Decisions::kRounded)
    passes::round_decisions(function);
  if (precision == Precision::kAuto) passes::keep_small_results(function);
  passes::run_passes(function, source, is_optimized(options));
  if (precision == Precision::kFp16) passes::round_dequantized(function, source);
  passes::budget_copies(function, source, budget, precision == Precision::kAuto || precision == Precision::kInt8);
  return function;
}

int thread_count(int asked) {
  if (asked < 0 || asked > kMaxThreads)
    fail_input("{} threads were asked for; the number must be from 1 to {}, or 0 for all", asked, kMaxThreads);
  return asked > 0 ? asked : std::min(available_cpus(), kMaxThreads);
}

/// The environment's only other fault in a call is a changed weight file, which ends the second attempt at once.
bool is_lack_of_memory(const std::exception_ptr& exception) {
  try {
    std::rethrow_exception(exception);
  } catch (const Error& error) {
    return error.kind() == Error::Kind::kEnvironment;
  } catch (const std::bad_alloc&) {
    return true;
  } catch (...) {
    return false;
  }
}

/// Writes a part of a dense result to the same places of `output`.
void store(int threads, const TensorRef& result, const Part& part, Tensor& output) {
  if (part.is_empty) return;
  // The part is made of runs of elements, which span its last axis that is not whole and those after it.
  const Shape sizes = part.shape();
  int axis = std::max(result.rank() - 1, 0);
  while (axis > 0 && sizes[axis] == result.shape[axis]) --axis;
  const Shape runs = sizes.slice(0, axis);
  const int64_t length = sizes.count(axis, sizes.rank());
  const Shape strides = dense_strides(result.shape);
  parallel_ranges(threads, part.count(), kGrain, [&](int64_t begin, int64_t end) {
    for (int64_t count = 0; begin < end; begin += count) {
      const int64_t first =
          offset_of(part.begin, strides) + offset_of(unflatten(begin / length, runs), strides) + begin % length;
      count = std::min(end - begin, length - begin % length);
      kernels::narrow(output.dtype(), result.words() + first, count,
                      static_cast<std::byte*>(output.data()) + stored_bytes(output.dtype(), first));
    }
  });
}

}  // namespace

CompiledFunction::CompiledFunction(const ir::Function& function, const std::string& source, const Options& options,
                                   passes::CopyBudget& budget, Decisions decisions)
    : weight_files_(weight_files_of(function)),
      interface_{params_of(function.info.inputs, function, source), params_of(function.info.states, function, source),
                 positions_of(function.info.outputs, function.body.results, function, source)},
      threads_(thread_count(options.threads)),
      precision_(precision_of(options)),
      plan_(lower(function, source, options, budget, decisions), source, precision_) {
  if (is_optimized(options)) outline_.emplace(plan_);
}

CompiledFunction::CompiledFunction(ir::Function function, Interface interface, const CompiledFunction& whole)
    : weight_files_(whole.weight_files_),
      interface_(std::move(interface)),
      threads_(whole.threads_),
      precision_(whole.precision_),
      plan_(std::move(function), whole.plan_.source, precision_) {
  if (whole.outline_) outline_.emplace(plan_);
}

std::vector<Unread> CompiledFunction::locate(std::span<const Region> regions) const {
  const FunctionInfo& info = plan_.function.info;
  std::vector<Unread> unread;
  for (const Region& region : regions) {
    for (size_t i = 0; i < info.outputs.size(); ++i) {
      if (info.outputs[i].name == region.name) unread.push_back({&region, false, interface_.results[i]});
    }
    for (size_t i = 0; i < info.states.size(); ++i) {
      if (info.states[i].name == region.name)
        unread.push_back({&region, true, static_cast<size_t>(interface_.states[i])});
    }
  }
  return unread;
}

TensorMap CompiledFunction::call(std::span<const Tensor> inputs, std::span<StateBuffer* const> states,
                                 const std::function<bool()>& cancelled, std::span<const Region> unread) const {
  const std::vector<Unread> located = locate(unread);
  try {
    return attempt(inputs, states, cancelled, {.unread = located});
  } catch (const UnprovenMask&) {
    return attempt(inputs, states, cancelled, {.unread = located, .may_bound_keys = false});
  }
}

TensorMap CompiledFunction::attempt(std::span<const Tensor> inputs, std::span<StateBuffer* const> states,
                                    const std::function<bool()>& cancelled, const Reading& reading) const {
  if (std::unique_ptr<Executor> used = idle_.take()) {
    try {
      return run_on(std::move(used), inputs, states, cancelled, reading);
    } catch (...) {
      // Buffers that earlier calls made larger than this one needs are no reason to refuse it.
      if (!is_lack_of_memory(std::current_exception()) || Observer::current() != nullptr) throw;
    }
  }
  return run_on(std::make_unique<Executor>(plan_, threads_), inputs, states, cancelled, reading);
}

TensorMap CompiledFunction::run_on(std::unique_ptr<Executor> executor, std::span<const Tensor> inputs,
                                   std::span<StateBuffer* const> states, const std::function<bool()>& cancelled,
                                   const Reading& reading) const {
  check_weight_files();
  for (size_t i = 0; i < states.size(); ++i) executor->set_state(interface_.states[i], *states[i]);
  TensorMap outputs;
  try {
    const BufferPool::InUse in_use(executor->pool());
    give_inputs(*executor, inputs);
    executor->run(cancelled, outline_ ? &*outline_ : nullptr, reading);
    outputs = take_outputs(*executor);
    check_weight_files();
    executor->finish(true);
  } catch (...) {
    for (StateBuffer* state : states) state->roll_back();
    if (!is_lack_of_memory(std::current_exception())) {
      executor->finish(false);
      idle_.keep(std::move(executor));
    }
    throw;
  }
  for (StateBuffer* state : states) state->commit();
  idle_.keep(std::move(executor));
  return outputs;
}

void CompiledFunction::check_weight_files() const {
  for (const auto& file : weight_files_) file->check();
}

void CompiledFunction::give_inputs(Executor& executor, std::span<const Tensor> inputs) const {
  const FunctionInfo& info = plan_.function.info;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const ir::Type& declared = plan_.function.type(interface_.inputs[i]);
    const Shape shape = Shape::of(inputs[i].shape());
    try {
      check_tensor_size(shape);
    } catch (const Error& error) {
      fail_input("{}: input '{}': {}", plan_.source, info.inputs[i].name, error.what());
    }
    // The passes rely on the program's own types, which a model's description could contradict.
    if (declared.has_rank && !fits(shape, declared.shape)) {
      fail_input("{}: input '{}' has shape {}; the program takes {}", plan_.source, info.inputs[i].name, shape,
                 declared.shape);
    }
    const Tensor converted = inputs[i].to(declared.dtype);
    if (bits_of(declared.dtype) == 32 && converted.data() == inputs[i].data()) {
      executor.borrow_input(interface_.inputs[i], shape, converted.data());
      continue;
    }
    Word* words = executor.allocate_input(interface_.inputs[i], shape);
    parallel_ranges(threads_, converted.size(), kGrain, [&](int64_t begin, int64_t end) {
      kernels::widen(declared.dtype, converted.data(), begin, end - begin, words + begin);
    });
  }
}

TensorMap CompiledFunction::take_outputs(const Executor& executor) const {
  const FunctionInfo& info = plan_.function.info;
  TensorMap outputs;
  for (size_t i = 0; i < info.outputs.size(); ++i) {
    const TensorRef& result = executor.result(interface_.results[i]);
    const DType wanted = info.outputs[i].dtype;
    Tensor output(is_float(wanted) == result.is_float() ? wanted : result.dtype, result.shape.to_vector());
    const Part* part = executor.read_part(interface_.results[i]);
    store(threads_, result, part != nullptr ? *part : Part::whole(result.shape), output);
    outputs.set(info.outputs[i].name, output.to(wanted));
  }
  return outputs;
}

}  // namespace milrun::runtime
