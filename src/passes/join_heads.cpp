// join_heads: concat(attention(slices of query, key and value), ...) -> one attention with an axis for the heads.
// Programs for the Neural Engine have an op for each head, or even for each chunk of a head's queries. With one op,
// each thread prepares only its own heads' keys and values, and the concatenations go.
#include <algorithm>
#include <numeric>

#include "passes/patterns.h"

namespace milrun::passes {
namespace {

/// A value as transpose(source, perm), where the perm may change nothing.
struct Reordered {
  ValueId source;
  Shape perm;
};

Shape axes_in_order(int rank) {
  Shape perm = Shape::filled(rank, 0);
  std::iota(perm.begin(), perm.end(), 0);
  return perm;
}

Reordered look_through_transposes(const Graph& graph, ValueId id) {
  constexpr int kMostTransposes = 3;
  Reordered value{id, axes_in_order(graph.type(id).shape.rank())};
  for (int i = 0; i < kMostTransposes; ++i) {
    const std::optional<Shape> perm = perm_of(graph, graph.producer(value.source));
    if (!perm) break;
    for (int64_t& axis : value.perm) axis = (*perm)[axis];
    value.source = graph.producer(value.source)->arg("x");
  }
  return value;
}

class HeadJoiner {
 public:
  HeadJoiner(Graph& graph, const Op& concat) : graph_(graph), concat_(concat) {}

  void run() {
    if (!find_heads() || !have_same_settings()) return;
    if (joined_axis_ == rank_ - 1) join_along_features();
    if (joined_axis_ == rank_ - 2) join_along_queries();
  }

 private:
  void join_along_queries() {
    const Op& first = *heads_[0];
    const auto shares_keys_and_values = [&](const Op* chunk) {
      return chunk->arg("key") == first.arg("key") && chunk->arg("value") == first.arg("value");
    };
    const auto is_same_for_all_queries = [&](ValueId addend) {
      const int rank = addend == kNoValue ? 0 : graph_.type(addend).shape.rank();
      return rank < 2 || graph_.type(addend).shape[rank - 2] == 1;
    };
    if (!std::ranges::all_of(heads_, shares_keys_and_values) || !is_sliced_along("query", rank_ - 2) ||
        !is_same_for_all_queries(first.arg("bias")) || !is_same_for_all_queries(first.arg("attn_mask")))
      return;
    Op joined{"attention", first.args};
    joined.set_arg("query", whole_of("query"));
    ir::Type type = graph_.type(first.outputs[0]);
    type.shape[rank_ - 2] *= std::ssize(heads_);
    finish(graph_.add_op(concat_, "attention", std::move(joined.args), type));
  }

  void join_along_features() {
    Op joined{"attention", heads_[0]->args};
    const std::string operands[] = {"query", "key", "value"};
    const auto is_sliced = [&](const std::string& operand) { return is_sliced_along(operand, feature_axis(operand)); };
    if (!std::ranges::all_of(operands, is_sliced)) return;
    for (const std::string& operand : operands) joined.set_arg(operand, with_head_axis(operand));
    for (const std::string_view addend : {"bias", "attn_mask"}) {
      if (joined.arg(addend) == kNoValue) continue;
      Shape shape = graph_.type(joined.arg(addend)).shape;
      if (shape.rank() <= 2) continue;
      shape.insert(shape.rank() - 2, 1);
      joined.set_arg(addend, reshaped(joined.arg(addend), shape));
    }
    ir::Type type = graph_.type(heads_[0]->outputs[0]);
    Shape whole = type.shape;
    whole.back() *= std::ssize(heads_);
    type.shape.insert(rank_ - 1, std::ssize(heads_));
    joined.set_arg("perm", add_ints(graph_, heads_and_positions_exchanged()));
    finish(reshaped(graph_.add_op(concat_, "attention", std::move(joined.args), type), whole));
  }

  void finish(ValueId result) {
    graph_.replace(concat_, "transpose", {{"x", {result}}, {"perm", {add_ints(graph_, result_perm_)}}});
  }

  bool find_heads() {
    const std::vector<ValueId>& values = concat_.find_arg("values")->values;
    const std::optional<double> axis = graph_.scalar(concat_, "axis");
    const ir::Type& result = graph_.type(concat_.outputs[0]);
    rank_ = result.shape.rank();
    if (values.size() < 2 || !axis || *axis < -rank_ || *axis >= rank_ || graph_.scalar(concat_, "interleave") != 0 ||
        !result.is_static() || rank_ < 2 || rank_ >= Shape::kMaxRank)
      return false;
    result_perm_ = look_through_transposes(graph_, values[0]).perm;
    for (const ValueId id : values) {
      const Reordered head = look_through_transposes(graph_, id);
      heads_.push_back(graph_.sole_producer(head.source, "attention"));
      if (heads_.back() == nullptr || graph_.readers(id).size() != 1 || head.perm != result_perm_ ||
          !graph_.type(head.source).is_static() || head.perm.rank() != rank_)
        return false;
    }
    // A few queries read the keys and values where they lie, so they have nothing to gain.
    constexpr int64_t kLeastQueries = 16;
    joined_axis_ = result_perm_[normalize_axis(static_cast<int64_t>(*axis), rank_)];
    return graph_.type(heads_[0]->outputs[0]).shape[rank_ - 2] >= kLeastQueries;
  }

  bool have_same_settings() const {
    const Op& first = *heads_[0];
    const auto is_shared = [&](const Op& head, const ir::Arg& arg) {
      if (arg.name == "query" || arg.name == "key" || arg.name == "value") return true;
      const ValueId id = first.arg(arg.name);
      if (arg.name == "bias" || arg.name == "attn_mask") return id == head.arg(arg.name) && graph_.type(id).is_static();
      // The other tensors and `perm` are not scalars.
      return graph_.scalar(id) && graph_.scalar(id) == graph_.scalar(head.arg(arg.name)) &&
             !arg.name.ends_with("tiled");
    };
    return std::ranges::all_of(heads_, [&](const Op* head) {
      return head->args.size() == first.args.size() &&
             std::ranges::all_of(head->args, [&](const ir::Arg& arg) { return is_shared(*head, arg); });
    });
  }

  int feature_axis(const std::string& operand) const {
    const bool is_transposed = graph_.scalar(heads_[0]->arg(operand + "_is_transposed")).value_or(0) != 0;
    return rank_ - (is_transposed ? 2 : 1);
  }

  /// Whether the heads' operands are the successive, equal parts of one tensor.
  bool is_sliced_along(const std::string& operand, int axis) const {
    const Reordered first = look_through_transposes(graph_, heads_[0]->arg(operand));
    const std::optional<AxisSlice> part = as_axis_slice(graph_, first.source);
    if (!part || first.perm.rank() != rank_ || part->axis != first.perm[axis]) return false;
    const ir::Type& whole = graph_.type(part->x);
    if (!whole.is_static() || whole.shape.rank() != rank_ || whole.shape.count() == 0 ||
        whole.shape.count() > INT32_MAX || whole.shape[part->axis] != part->count * std::ssize(heads_))
      return false;
    for (int64_t i = 0; i < std::ssize(heads_); ++i) {
      const Reordered own = look_through_transposes(graph_, heads_[i]->arg(operand));
      const std::optional<AxisSlice> slice = as_axis_slice(graph_, own.source);
      if (!slice || own.perm != first.perm || slice->x != part->x || slice->axis != part->axis ||
          slice->count != part->count || slice->first != i * part->count)
        return false;
    }
    return true;
  }

  ValueId whole_of(const std::string& operand) {
    const Reordered first = look_through_transposes(graph_, heads_[0]->arg(operand));
    return transposed(graph_.producer(first.source)->arg("x"), first.perm);
  }

  ValueId with_head_axis(const std::string& operand) {
    const ValueId whole = whole_of(operand);
    const int axis = feature_axis(operand);
    Shape shape = graph_.type(whole).shape;
    shape[axis] /= std::ssize(heads_);
    shape.insert(axis, std::ssize(heads_));
    const ValueId split = reshaped(whole, shape);
    return axis == rank_ - 2 ? split : transposed(split, heads_and_positions_exchanged());
  }

  Shape heads_and_positions_exchanged() const {
    Shape perm = axes_in_order(rank_ + 1);
    std::swap(perm[rank_ - 2], perm[rank_ - 1]);
    return perm;
  }

  ValueId transposed(ValueId id, const Shape& perm) {
    ir::Type type = graph_.type(id);
    for (int axis = 0; axis < perm.rank(); ++axis) type.shape[axis] = graph_.type(id).shape[perm[axis]];
    return graph_.add_op(concat_, "transpose", {{"x", {id}}, {"perm", {add_ints(graph_, perm)}}}, type);
  }

  ValueId reshaped(ValueId id, const Shape& shape) {
    ir::Type type = graph_.type(id);
    type.shape = shape;
    return graph_.add_op(concat_, "reshape", {{"x", {id}}, {"shape", {add_ints(graph_, shape)}}}, type);
  }

  Graph& graph_;
  const Op& concat_;
  std::vector<const Op*> heads_;
  int rank_ = 0;
  int64_t joined_axis_ = 0;  ///< Of the results of attention.
  Shape result_perm_;
};

}  // namespace

void join_heads(Graph& graph) {
  graph.for_each_op("concat", [&](const Op& op) { HeadJoiner(graph, op).run(); });
}

}  // namespace milrun::passes
