#include "runtime/value_flow.h"

#include <cmath>
#include <optional>
#include <unordered_set>

#include "kernels/decode.h"

namespace milrun::runtime {
namespace {

using Choice = IndexRange::Choice;

/// The value of a constant that holds one small whole number.
std::optional<int64_t> whole_scalar(const ir::Function& function, ir::ValueId id) {
  const Constant* constant = function.constant(id);
  if (constant == nullptr || !constant->as<Dense>() || !constant->is_loaded() || constant->shape.count() != 1)
    return {};
  float value = 0;
  kernels::decode_floats(*constant, 0, 1, &value);
  if (!(std::abs(value) <= 0x1p24F) || value != std::trunc(value)) return {};
  return static_cast<int64_t>(value);
}

bool only_moves(const Use& use) {
  if (use.op->kind == "select") return use.param != "cond";
  return is_one_of(use.param, {"x", "values"}) &&
         is_one_of(use.op->kind, {"cast", "concat", "expand_dims", "flatten2d", "gather", "gather_along_axis",
                                  "identity", "pad", "reshape", "reverse", "slice_by_index", "slice_by_size", "split",
                                  "squeeze", "stack", "tile", "transpose", "upsample_nearest_neighbor"});
}

bool is_arithmetic(const ir::Op& op) {
  return is_one_of(op.kind, {"add", "ceil", "clip", "floor", "floor_div", "maximum", "minimum", "mod", "mul",
                             "real_div", "reduce_max", "reduce_sum", "round", "sub"});
}

/// What the op makes of an arrival, if the value flows on through it.
std::optional<Arrival> pass_through(const ir::Function& function, Arrival arrival) {
  const std::string& kind = arrival.op->kind;
  if (only_moves(arrival)) return arrival;
  // A square has lost the value's sign and size.
  if (!is_arithmetic(*arrival.op) || other_operand(arrival) == arrival.value) return {};
  const bool is_subtracted = kind == "sub" && arrival.param == "y";
  const std::optional<int64_t> other = whole_scalar(function, other_operand(arrival));
  if (other && (kind == "add" || kind == "sub") && !is_subtracted) {
    arrival.offset += kind == "add" ? *other : -*other;
  } else {
    arrival.is_exact = false;
    arrival.is_negated = arrival.is_negated != is_subtracted;
  }
  return arrival;
}

/// The size of the axis that an op's `indices` choose from, or kUnknownDim.
int64_t indexed_size(const ir::Function& function, const ir::Op& op) {
  if (op.kind == "one_hot") return whole_scalar(function, op.arg("one_hot_vector_size")).value_or(kUnknownDim);
  const ir::ValueId data = op.arg(op.kind.starts_with("scatter") ? "data" : "x");
  if (data == ir::kNoValue || function.type(data).shape.rank() == 0) return kUnknownDim;
  const Shape& shape = function.type(data).shape;
  if (op.kind.ends_with("_nd")) {
    const Shape& indices = function.type(op.arg("indices")).shape;
    const int64_t first = whole_scalar(function, op.arg("batch_dims")).value_or(0);
    const int64_t depth = indices.rank() > 0 ? indices.back() : 0;
    if (first < 0 || depth < 1 || depth > shape.rank() - first) return kUnknownDim;
    return *std::min_element(shape.begin() + first, shape.begin() + first + depth);
  }
  int64_t axis = whole_scalar(function, op.arg("axis")).value_or(0);
  if (axis < 0) axis += shape.rank();
  return axis >= 0 && axis < shape.rank() ? shape[axis] : kUnknownDim;
}

/// What one place asks of the operand that arrives there.
IndexRange demand_of(const ir::Function& function, const Use& use) {
  const std::string& kind = use.op->kind;
  if (use.param == "indices") {
    const int64_t size = indexed_size(function, *use.op);
    if (size < 1) return {Choice::kLowest};
    return {kind.starts_with("gather") ? Choice::kAny : Choice::kConsecutive, 0, size - 1};
  }
  if (is_one_of(use.param, {"index", "begin", "start"})) return {Choice::kLowest};
  if (use.param == "end" && kind == "slice_by_index" && use.op->arg("x") != ir::kNoValue) {
    // An end past the axis is clamped, so the longest axis serves for any.
    const Shape& shape = function.type(use.op->arg("x")).shape;
    if (shape.rank() > 0 && shape.is_static())
      return {Choice::kHighest, 1, *std::max_element(shape.begin(), shape.end())};
  }
  if (is_one_of(use.param, {"end", "size", "shape", "reps", "k"})) return {Choice::kLowest, 1};
  return {};
}

bool needs_positive(const Use& use) {
  return is_one_of(use.op->kind, {"inverse", "log", "rsqrt", "sqrt"}) || use.param == "variance" ||
         (use.op->kind == "real_div" && use.param == "y");
}

}  // namespace

ValueFlow::ValueFlow(const ir::Function& function)
    : function_(function), uses_(function.values.size()), must_be_positive_(function.values.size()) {
  std::vector<Arrival> reads;
  ir::for_each_op(function.body, [&](const ir::Op& op) {
    for (const ir::Arg& arg : op.args) {
      for (const ir::ValueId value : arg.values)
        reads.push_back({uses_[value].emplace_back(Use{&op, arg.name}), value});
    }
  });
  // One sweep backwards, as following each weight forwards would walk a residual stream once a layer.
  const auto is_marked = [this](ir::ValueId id) { return must_be_positive(id); };
  std::for_each(reads.rbegin(), reads.rend(), [&](const Arrival& read) {
    if (needs_positive(read) || (pass_through(function, read) && std::ranges::any_of(read.op->outputs, is_marked)))
      must_be_positive_[read.value] = 1;
  });
}

std::vector<Arrival> ValueFlow::arrivals(ir::ValueId value) const {
  constexpr int64_t kOwnSteps = 100;
  int64_t steps = 0;
  const auto may_step = [&] { return ++steps <= kOwnSteps || --spare_steps_ >= 0; };
  std::vector<Arrival> found;
  std::unordered_set<ir::ValueId> seen;
  const auto visit = [&](Arrival arrival, ir::ValueId next) {
    if (!seen.insert(next).second) return;
    arrival.value = next;
    for (const Use& use : uses_[next]) {
      if (!may_step()) return;
      static_cast<Use&>(arrival) = use;
      found.push_back(arrival);
    }
  };
  visit({}, value);
  // Breadth first, so that a value which two paths reach is judged by the more direct one.
  for (size_t done = 0; done < found.size();) {
    if (const std::optional<Arrival> onward = pass_through(function_, found[done++])) {
      for (const ir::ValueId output : onward->op->outputs) {
        if (!may_step()) return found;
        visit(*onward, output);
      }
    }
  }
  return found;
}

IndexRange ValueFlow::index_range(ir::ValueId value) const {
  IndexRange range;
  for (const Arrival& arrival : arrivals(value)) {
    const IndexRange demand = demand_of(function_, arrival);
    if (demand.choice == Choice::kNotAnIndex) continue;
    if (arrival.is_exact) {
      range.choice = std::max(range.choice, demand.choice);
      range.low = std::max(range.low, demand.low - arrival.offset);
      range.high = std::min(range.high, demand.high - arrival.offset);
    } else if (!is_float(function_.type(value).dtype) && demand.choice != Choice::kHighest) {
      range.choice = Choice::kLowest;
    }
  }
  range.high = std::max(range.high, range.low);
  return range;
}

}  // namespace milrun::runtime
