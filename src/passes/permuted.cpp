#include "passes/permuted.h"

#include <algorithm>
#include <numeric>

#include "ops/registry.h"
#include "passes/patterns.h"

namespace milrun::passes {
namespace {

Shape inverse_of(const Shape& perm) {
  Shape inverse = perm;
  for (int axis = 0; axis < perm.rank(); ++axis) inverse[perm[axis]] = axis;
  return inverse;
}

/// What has one entry for each axis of transpose(y, perm), in the order of y's axes.
Shape in_source_order(const Shape& entries, const Shape& perm) {
  Shape ordered = entries;
  for (int axis = 0; axis < perm.rank(); ++axis) ordered[perm[axis]] = entries[axis];
  return ordered;
}

/// Numbers from 0 up, in the same order as `places`.
Shape ranks_of(const Shape& places) {
  Shape ranks = places;
  for (int i = 0; i < places.rank(); ++i)
    ranks[i] = std::ranges::count_if(places, [&](int64_t other) { return other < places[i]; });
  return ranks;
}

/// The order in memory of the axes that are longer than 1.
Shape long_axes(const Shape& perm, const Shape& shape) {
  Shape places;
  for (int axis = 0; axis < perm.rank(); ++axis) {
    if (shape[axis] != 1) places.push_back(perm[axis]);
  }
  return ranks_of(places);
}

std::optional<Shape> perm_behind(const Graph& graph, ValueId id) {
  std::optional<Shape> perm = perm_of(graph, graph.producer(id));
  const bool is_copied = perm && perm->rank() > 1 && perm->back() != perm->rank() - 1;
  return is_copied && graph.type(id).shape.rank() == perm->rank() ? perm : std::nullopt;
}

ValueId source_of(const Graph& graph, ValueId id) { return graph.producer(id)->arg("x"); }

ir::Type type_before(const Graph& graph, ValueId id, const Shape& perm) {
  ir::Type type = graph.type(id);
  type.shape = in_source_order(type.shape, perm);
  return type;
}

ValueId add_int(Graph& graph, int64_t value) { return graph.add_constant(make_int(static_cast<int32_t>(value))); }

/// A constant setting with `each` entries for each axis, reordered for the source. Missing leading axes get zeros.
std::optional<ValueId> reordered(Graph& graph, ValueId id, const Shape& perm, size_t each = 1) {
  if (id == kNoValue) return id;
  std::optional<std::vector<int32_t>> given = graph.ints(id);
  std::vector<int32_t> values(each * perm.rank());
  if (!given || given->size() > values.size() || (each == 1 && given->size() != values.size())) return std::nullopt;
  given->insert(given->begin(), values.size() - given->size(), 0);
  for (size_t i = 0; i < values.size(); ++i)
    values[perm[static_cast<int64_t>(i / each)] * each + i % each] = (*given)[i];
  if (graph.type(id).dtype != DType::kBool) return graph.add_constant(make_ints({std::ssize(values)}, values));
  std::vector<std::byte> flags(values.size());
  std::ranges::transform(values, flags.begin(), [](int32_t value) { return static_cast<std::byte>(value); });
  return graph.add_constant(make_constant({DType::kBool, {std::ssize(values)}}, std::move(flags)));
}

/// The operands of an op whose axes follow those of its result.
class Sinking {
 public:
  Sinking(Graph& graph, const Op& op) : graph_(graph), op_(op), inner_{op.kind, op.args} {}

  void run() {
    const ops::OpDef& def = *ops::find_op(op_.kind);
    if (!std::ranges::all_of(op_.outputs, [&](ValueId id) { return graph_.type(id).has_rank; })) return;
    if (def.lower != nullptr) return elementwise(def);
    if (op_.kind == "concat") return concat();
    if (op_.kind == "transpose") return merge();
    if (op_.kind == "attention") return attention();
    const std::optional<Shape> perm = perm_behind(graph_, op_.arg("x"));
    if (!perm) return;
    perm_ = *perm;
    inner_.set_arg("x", source_of(graph_, op_.arg("x")));
    if (op_.kind == "slice_by_index") return slice();
    if (op_.kind == "split") return split();
    if (op_.kind == "pad") return reorder_settings({"pad"}, 2);
    if (is_one_of(op_, {"expand_dims", "reshape", "squeeze"})) return reshape();
    if (is_one_of(op_, {"layer_norm", "rms_norm"})) return norm();
    if (is_one_of(op_,
                  {"reduce_max", "reduce_mean", "reduce_min", "reduce_sum", "reduce_sum_square", "reduce_l2_norm"}))
      return reduction();
    if (op_.kind == "softmax" && move_axis()) finish();
  }

 private:
  const Shape& result_shape() const { return graph_.type(op_.outputs[0]).shape; }

  void finish() {
    if (perm_.rank() == result_shape().rank()) replace_by_permuted(graph_, op_, std::move(inner_), perm_);
  }

  /// Takes the perm of the first operand that has the rank of the result and is not broadcast along its last axis.
  bool choose_perm(std::span<const ValueId> operands) {
    const int rank = result_shape().rank();
    int64_t most = -1;
    for (const ValueId id : operands) {
      const std::optional<Shape> perm = perm_behind(graph_, id);
      const int64_t long_axes = std::ranges::count_if(graph_.type(id).shape, [](int64_t size) { return size != 1; });
      if (!graph_.type(id).has_rank) return false;
      if (!perm || perm->rank() != rank || long_axes <= most) continue;
      most = long_axes;
      perm_ = *perm;
    }
    // A small permuted operand is no reason to transpose a large one.
    return most >= 0 && most == std::ranges::count_if(result_shape(), [](int64_t size) { return size != 1; });
  }

  void elementwise(const ops::OpDef& def) {
    std::vector<ValueId> operands;
    for (const ops::Param& param : def.params) {
      const ValueId id = op_.arg(param.name.text);
      if (id != kNoValue && param.has(ops::kStrided)) operands.push_back(id);
      // Any other tensor lies along an axis that the op chooses.
      if (id != kNoValue && param.has(ops::kData) && !graph_.scalar(id)) return;
    }
    if (op_.arg("axis") != kNoValue || is_one_of(op_, {"prelu", "softplus_parametric"}) || !choose_perm(operands))
      return;
    for (ir::Arg& arg : inner_.args) {
      const ops::Param* param = def.find_param(arg.name);
      if (param != nullptr && param->has(ops::kStrided)) arg.values[0] = unpermuted(graph_, op_, arg.values[0], perm_);
    }
    finish();
  }

  bool move_axis() {
    const std::optional<double> axis = graph_.scalar(op_, "axis");
    if (!axis || *axis < -perm_.rank() || *axis >= perm_.rank()) return false;
    inner_.set_arg("axis", add_int(graph_, perm_[normalize_axis(static_cast<int64_t>(*axis), perm_.rank())]));
    return true;
  }

  void concat() {
    const std::vector<ValueId>& values = op_.find_arg("values")->values;
    const auto is_permuted = [&](ValueId id) { return perm_behind(graph_, id).has_value(); };
    const auto has_rank = [&](ValueId id) { return graph_.type(id).shape.rank() == result_shape().rank(); };
    const auto first = std::ranges::find_if(values, is_permuted);
    if (first == values.end() || !std::ranges::all_of(values, has_rank)) return;
    perm_ = perm_behind(graph_, *first).value_or(Shape());
    if (!move_axis()) return;
    for (ValueId& id : std::ranges::find(inner_.args, "values", &ir::Arg::name)->values)
      id = unpermuted(graph_, op_, id, perm_);
    finish();
  }

  void merge() {
    std::optional<Shape> perm = perm_of(graph_, &op_);
    const std::optional<Shape> earlier = perm_of(graph_, graph_.producer(op_.arg("x")));
    if (!perm || !earlier) return;
    for (int64_t& axis : *perm) axis = (*earlier)[axis];
    graph_.replace(op_, "transpose", {{"x", {source_of(graph_, op_.arg("x"))}}, {"perm", {add_ints(graph_, *perm)}}});
    if (std::ranges::is_sorted(*perm)) graph_.forward(op_.outputs[0], op_.arg("x"));
  }

  /// The kernel reads the keys and the values either way round.
  void attention() {
    for (const std::string operand : {"key", "value"}) {
      std::optional<Shape> perm = perm_behind(graph_, op_.arg(operand));
      const std::optional<double> is_transposed = graph_.scalar(op_, operand + "_is_transposed");
      if (!perm || !is_transposed || op_.arg(operand + "_tiled") != kNoValue || op_.arg(operand + "_state") != kNoValue)
        continue;
      const int last = perm->rank() - 1;
      if ((*perm)[last - 1] != last) continue;
      ir::Type type = graph_.type(op_.arg(operand));
      std::swap((*perm)[last - 1], (*perm)[last]);
      std::swap(type.shape[last - 1], type.shape[last]);
      const ValueId source = source_of(graph_, op_.arg(operand));
      graph_.set_arg(op_, operand,
                     graph_.add_op(op_, "transpose", {{"x", {source}}, {"perm", {add_ints(graph_, *perm)}}}, type));
      graph_.set_arg(op_, operand + "_is_transposed", graph_.add_constant(make_bool(*is_transposed == 0)));
    }
  }

  void reorder_settings(std::initializer_list<std::string_view> names, size_t each = 1) {
    for (const std::string_view name : names) {
      const std::optional<ValueId> setting = reordered(graph_, op_.arg(name), perm_, each);
      if (!setting) return;
      if (*setting != kNoValue) inner_.set_arg(name, *setting);
    }
    finish();
  }

  void slice() { reorder_settings({"begin", "end", "stride", "begin_mask", "end_mask", "squeeze_mask"}); }

  /// Each part becomes a slice, so that it has a transpose of its own.
  void split() {
    const std::optional<double> given = graph_.scalar(op_, "axis");
    const auto has_rank = [&](ValueId id) { return graph_.type(id).shape.rank() == perm_.rank(); };
    if (!given || *given < -perm_.rank() || *given >= perm_.rank() || !std::ranges::all_of(op_.outputs, has_rank))
      return;
    const int axis = normalize_axis(static_cast<int64_t>(*given), perm_.rank());
    const auto is_known = [&](ValueId id) { return graph_.type(id).shape[axis] > 0; };
    const auto is_constant = [&](std::string_view name) {
      return op_.arg(name) == kNoValue || graph_.constant(op_.arg(name)) != nullptr;
    };
    if (!is_known(op_.arg("x")) || !std::ranges::all_of(op_.outputs, is_known) || !is_constant("split_sizes") ||
        !is_constant("num_splits"))
      return;
    std::vector<std::pair<ValueId, ValueId>> parts;
    Shape begin = Shape::filled(perm_.rank(), 0);
    Shape size = Shape::filled(perm_.rank(), -1);
    for (const ValueId id : op_.outputs) {
      size[perm_[axis]] = graph_.type(id).shape[axis];
      if (!graph_.readers(id).empty()) {
        const ValueId part = graph_.add_op(
            op_, "slice_by_size",
            {{"x", {inner_.arg("x")}}, {"begin", {add_ints(graph_, begin)}}, {"size", {add_ints(graph_, size)}}},
            type_before(graph_, id, perm_));
        parts.emplace_back(
            id, graph_.add_op(op_, "transpose", {{"x", {part}}, {"perm", {add_ints(graph_, perm_)}}}, graph_.type(id)));
      }
      begin[perm_[axis]] += size[perm_[axis]];
    }
    for (const auto& [id, part] : parts) graph_.forward(id, part);
  }

  /// Sets 'axes', and gives the places in the source of those axes and of the others.
  std::optional<std::pair<Shape, Shape>> move_axes() {
    const std::optional<kernels::Axes> axes = axes_of(graph_, op_);
    if (!axes) return std::nullopt;
    std::pair<Shape, Shape> places;
    for (int axis = 0; axis < perm_.rank(); ++axis)
      ((*axes)[axis] ? places.first : places.second).push_back(perm_[axis]);
    if (places.first.rank() == 0) return std::nullopt;
    inner_.set_arg("axes", add_ints(graph_, places.first));
    return places;
  }

  void norm() {
    const auto places = move_axes();
    const bool has_weights = op_.arg("gamma") != kNoValue || op_.arg("beta") != kNoValue;
    if (places && (!has_weights || std::ranges::is_sorted(places->first))) finish();
  }

  void reduction() {
    const auto places = move_axes();
    const std::optional<double> keeps_dims = graph_.scalar(op_, "keep_dims");
    if (!places || !keeps_dims) return;
    if (*keeps_dims == 0) perm_ = ranks_of(places->second);
    finish();
  }

  /// A reshape splits and joins runs of axes. If each such run lies together and in order in the source, it can do the
  /// same there.
  void reshape() {
    const Shape from = graph_.type(op_.arg("x")).shape;
    const Shape to = result_shape();
    if (!from.is_static() || !to.is_static()) return move_unit_axes();
    if (from.count() == 0 || from.count() != to.count() || from.count() > INT32_MAX || to.rank() == 0) return;
    // Each axis of the result gets a place: that of its run, and then its own number.
    const Shape order = long_axes(perm_, from);
    Shape sizes;
    std::ranges::copy_if(from, std::back_inserter(sizes), [](int64_t size) { return size != 1; });
    Shape places = to;
    int next = 0;
    int64_t run_place = -1;
    for (int64_t axis = 0, unused = 1; axis < to.rank(); ++axis) {
      if (to[axis] != 1 && unused == 1) {
        run_place = order[next];
        unused = sizes[next++];
      }
      for (; unused % to[axis] != 0; unused *= sizes[next++]) {
        if (order[next] != order[next - 1] + 1) return;
      }
      unused /= to[axis];
      places[axis] = (to[axis] == 1 && unused == 1 && axis > 0 ? kAnywhere : run_place) * Shape::kMaxRank + axis;
    }
    // Axes of size 1 go after the batch, as they do in an image whose channels are last.
    perm_ = ranks_of(places);
    inner_ = {"reshape", {{"x", {inner_.arg("x")}}, {"shape", {add_ints(graph_, in_source_order(to, perm_))}}}};
    finish();
  }

  /// With flexible shapes, only the ops that name their axes can be followed.
  void move_unit_axes() {
    const std::optional<std::vector<int32_t>> given = graph_.ints(op_.arg("axes"));
    const int rank = std::max(perm_.rank(), result_shape().rank());
    if (op_.kind == "reshape" || !given || std::ssize(*given) != std::abs(result_shape().rank() - perm_.rank())) return;
    kernels::Axes units;
    for (const int32_t axis : *given) units.set(normalize_axis(axis, rank));
    Shape places;
    Shape axes;
    for (int axis = 0, next = 0; axis < rank; ++axis) {
      if (op_.kind == "squeeze") {
        if (units[axis] && graph_.type(op_.arg("x")).shape[axis] != 1) return;
        (units[axis] ? axes : places).push_back(perm_[axis]);
      } else {
        places.push_back((units[axis] ? (axis == 0 ? -1 : 0) : perm_[next++]) * 2 * Shape::kMaxRank +
                         (units[axis] ? Shape::kMaxRank + axis : 0));
      }
    }
    perm_ = ranks_of(places);
    for (int axis = 0; axis < rank && op_.kind == "expand_dims"; ++axis) {
      if (units[axis]) axes.push_back(perm_[axis]);
    }
    inner_.set_arg("axes", add_ints(graph_, axes));
    finish();
  }

  static constexpr int64_t kAnywhere = -1;

  Graph& graph_;
  const Op& op_;
  Op inner_;
  Shape perm_;
};

}  // namespace

bool is_permuted_by(const Graph& graph, ValueId id, const Shape& perm) {
  const std::optional<Shape> own = perm_of(graph, graph.producer(id));
  const Shape& shape = graph.type(id).shape;
  return own && own->rank() == perm.rank() && shape.rank() == perm.rank() &&
         long_axes(*own, shape) == long_axes(perm, shape);
}

ValueId unpermuted(Graph& graph, const Op& anchor, ValueId id, const Shape& perm) {
  ir::Type type = graph.type(id);
  if (std::ranges::all_of(type.shape, [](int64_t size) { return size == 1; }) && graph.constant(id) != nullptr &&
      !is_one_of(anchor, {"concat"}))
    return id;
  if (type.shape.rank() < perm.rank()) {
    Shape axes = Shape::filled(perm.rank() - type.shape.rank(), 0);
    std::iota(axes.begin(), axes.end(), 0);
    for (const int64_t axis : axes) type.shape.insert(static_cast<int>(axis), 1);
    id = graph.add_op(anchor, "expand_dims", {{"x", {id}}, {"axes", {add_ints(graph, axes)}}}, type);
  }
  type.shape = in_source_order(type.shape, perm);
  Shape back = inverse_of(perm);
  if (const std::optional<Shape> earlier = perm_of(graph, graph.producer(id))) {
    for (int64_t& axis : back) axis = (*earlier)[axis];
    id = source_of(graph, id);
  }
  if (std::ranges::is_sorted(back)) return id;
  return graph.add_op(anchor, "transpose", {{"x", {id}}, {"perm", {add_ints(graph, back)}}}, type);
}

void replace_by_permuted(Graph& graph, const Op& op, Op inner, const Shape& perm) {
  if (std::ranges::is_sorted(perm)) return graph.replace(op, std::move(inner.kind), std::move(inner.args));
  const ValueId result =
      graph.add_op(op, std::move(inner.kind), std::move(inner.args), type_before(graph, op.outputs[0], perm));
  graph.replace(op, "transpose", {{"x", {result}}, {"perm", {add_ints(graph, perm)}}});
}

void sink_transposes(Graph& graph, const Op& op) { Sinking(graph, op).run(); }

}  // namespace milrun::passes
