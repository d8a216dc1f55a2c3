#include "passes/value_flow.h"

#include <cmath>
#include <optional>
#include <unordered_set>

#include "kernels/decode.h"
#include "ops/registry.h"

namespace milrun::passes {
namespace {

using Choice = IndexRange::Choice;

/// The value of a constant that holds one small whole number.
std::optional<int64_t> whole_number_in(const ir::Function& function, ir::ValueId id) {
  const Constant* constant = function.constant(id);
  if (constant == nullptr || !constant->as<Dense>() || !constant->is_loaded() || constant->shape.count() != 1)
    return {};
  float value = 0;
  kernels::decode_floats(*constant, 0, 1, &value);
  if (!(std::abs(value) <= 0x1p24F) || value != std::trunc(value)) return {};
  return static_cast<int64_t>(value);
}

bool passes_unchanged(const Use& use) {
  if (use.op->kind == "select") return use.param != "cond";
  return is_one_of(use.param, {"x", "values"}) && ops::has_trait(*use.op, ops::kMoves | ops::kCast);
}

bool is_index_arithmetic(const ir::Op& op) {
  return is_one_of(op.kind, {"add", "ceil", "clip", "floor", "floor_div", "maximum", "minimum", "mod", "mul",
                             "real_div", "reduce_max", "reduce_sum", "round", "sub"});
}

/// What the op makes of an arrival, if the value flows on through it.
std::optional<Arrival> pass_through(const ir::Function& function, Arrival arrival) {
  const std::string& kind = arrival.op->kind;
  if (passes_unchanged(arrival)) return arrival;
  // A square has lost the value's sign and size.
  if (!is_index_arithmetic(*arrival.op) || other_operand(arrival) == arrival.value) return {};
  const bool is_subtracted = kind == "sub" && arrival.param == "y";
  const std::optional<int64_t> other = whole_number_in(function, other_operand(arrival));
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
  if (op.kind == "one_hot") return whole_number_in(function, op.arg("one_hot_vector_size")).value_or(kUnknownDim);
  const ir::ValueId data = op.arg(ops::has_trait(op, ops::kScatter) ? "data" : "x");
  if (data == ir::kNoValue || function.type(data).shape.rank() == 0) return kUnknownDim;
  const Shape& shape = function.type(data).shape;
  if (op.kind.ends_with("_nd")) {
    const Shape& indices = function.type(op.arg("indices")).shape;
    const int64_t first = whole_number_in(function, op.arg("batch_dims")).value_or(0);
    const int64_t coordinates = indices.rank() > 0 ? indices.back() : 0;
    if (first < 0 || coordinates < 1 || coordinates > shape.rank() - first) return kUnknownDim;
    return *std::min_element(shape.begin() + first, shape.begin() + first + coordinates);
  }
  int64_t axis = whole_number_in(function, op.arg("axis")).value_or(0);
  if (axis < 0) axis += shape.rank();
  return axis >= 0 && axis < shape.rank() ? shape[axis] : kUnknownDim;
}

/// What one place asks of the operand that arrives there.
IndexRange range_wanted_by(const ir::Function& function, const Use& use) {
  const std::string& kind = use.op->kind;
  if (ops::has_role(*use.op, use.param, ops::kIndices)) {
    const int64_t size = indexed_size(function, *use.op);
    if (size < 1) return {Choice::kLowest};
    return {ops::has_trait(*use.op, ops::kGather) ? Choice::kAny : Choice::kConsecutive, 0, size - 1};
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

/// Whether the operand is a variance, or an element-wise op divides by it or takes its logarithm or root. The epsilon
/// of such an op counts too.
bool needs_positive(const Use& use) {
  constexpr unsigned kRoles = ops::kDivisor | ops::kLogArgument | ops::kRadicand;
  const ir::Op& op = *use.op;
  if (use.param == "variance") return true;
  return ops::has_role(op, use.param, kRoles | ops::kEpsilon) && ops::operand_with_role(op, kRoles) != ir::kNoValue &&
         ops::has_trait(op, ops::kElementwise) && !ops::has_trait(op, ops::kDecision);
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
  // This is one sweep backwards, since following each weight forwards would walk the residual stream once for each
  // layer.
  const auto is_marked = [this](ir::ValueId id) { return must_be_positive(id); };
  std::for_each(reads.rbegin(), reads.rend(), [&](const Arrival& read) {
    if (needs_positive(read) || (pass_through(function, read) && std::ranges::any_of(read.op->outputs, is_marked)))
      must_be_positive_[read.value] = 1;
  });
}

std::vector<Arrival> ValueFlow::arrivals(ir::ValueId value) const {
  constexpr int64_t kOwnVisits = 100;
  int64_t visits = 0;
  const auto may_visit = [&] { return ++visits <= kOwnVisits || --spare_visits_ >= 0; };
  std::vector<Arrival> found;
  std::unordered_set<ir::ValueId> seen;
  const auto visit = [&](Arrival arrival, ir::ValueId next) {
    if (!seen.insert(next).second) return;
    arrival.value = next;
    for (const Use& use : uses_[next]) {
      if (!may_visit()) return;
      static_cast<Use&>(arrival) = use;
      found.push_back(arrival);
    }
  };
  visit({}, value);
  // Breadth first, so that a value which two paths reach is judged by the more direct one.
  for (size_t done = 0; done < found.size();) {
    if (const std::optional<Arrival> onward = pass_through(function_, found[done++])) {
      for (const ir::ValueId output : onward->op->outputs) {
        if (!may_visit()) return found;
        visit(*onward, output);
      }
    }
  }
  return found;
}

IndexRange ValueFlow::index_range(ir::ValueId value) const {
  IndexRange range;
  for (const Arrival& arrival : arrivals(value)) {
    const IndexRange wanted = range_wanted_by(function_, arrival);
    if (wanted.choice == Choice::kNotAnIndex) continue;
    if (arrival.is_exact) {
      range.choice = std::max(range.choice, wanted.choice);
      range.low = std::max(range.low, wanted.low - arrival.offset);
      range.high = std::min(range.high, wanted.high - arrival.offset);
    } else if (!is_float(function_.type(value).dtype) && wanted.choice != Choice::kHighest) {
      range.choice = Choice::kLowest;
    }
  }
  range.high = std::max(range.high, range.low);
  return range;
}

std::optional<int64_t> ValueFlow::full_length(ir::ValueId input, int64_t count, int64_t longest_dim) const {
  std::optional<int64_t> length;
  for (const Arrival& arrival : arrivals(input)) {
    if (!is_one_of(arrival.op->kind, {"less", "less_equal", "greater", "greater_equal"})) continue;
    const ir::ValueId other = other_operand(arrival);
    if (other == ir::kNoValue) continue;
    const Shape& positions = function_.type(other).shape;
    if (positions.is_static() && positions.count() <= count) continue;
    if (arrival.is_exact && positions.is_static() && positions.rank() > 0) {
      return *std::max_element(positions.begin(), positions.end());
    }
    length = longest_dim;
  }
  return length;
}

std::optional<double> ValueFlow::open_mask_value(ir::ValueId input) const {
  for (const Arrival& arrival : arrivals(input)) {
    const ir::Op& op = *arrival.op;
    const bool is_added_to_scores =
        op.kind == "add" && !op.outputs.empty() && function_.constant(other_operand(arrival)) == nullptr &&
        std::ranges::any_of(uses(op.outputs[0]), [](const Use& use) { return use.op->kind == "softmax"; });
    if (is_added_to_scores || ops::has_role(op, arrival.param, ops::kMask)) return arrival.is_negated ? 1 : 0;
  }
  return {};
}

}  // namespace milrun::passes
