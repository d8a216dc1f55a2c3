#include "formats/interface.h"

#include <algorithm>

#include "formats/mil_reading.h"

namespace milrun::formats {
namespace {

Feature feature_of(const ir::Value& value) {
  if (value.type.kind == ir::ValueKind::kList || value.type.dtype == DType::kString) {
    fail("'{}' is {}; a model's inputs and outputs must be tensors of numbers", value.name, to_string(value.type));
  }
  return {.name = value.name, .dtype = value.type.dtype, .shape = value.type.shape.to_vector()};
}

void resolve_enumerated(Feature& input, const Shape& declared) {
  for (const std::vector<int64_t>& dims : input.enumerated_shapes) {
    const Shape shape = Shape::of(dims);
    if (!shape.is_static() || !fits(shape, declared)) fail("it allows {}, but its type has {}", shape, declared);
    check_countable(shape);
  }
  if (std::ranges::find(input.enumerated_shapes, input.shape) == input.enumerated_shapes.end()) {
    input.shape = input.enumerated_shapes.front();
  }
  input.ranges.clear();
}

void resolve_ranges(Feature& input, const Shape& declared) {
  if (input.ranges.empty()) input.ranges.resize(declared.rank());
  if (std::ssize(input.ranges) != declared.rank()) {
    fail("it has ranges for {} dimensions, but its type has {}", input.ranges.size(), declared);
  }
  for (int axis = 0; axis < declared.rank(); ++axis) {
    DimRange& range = input.ranges[axis];
    if (declared[axis] != kUnknownDim) range = {declared[axis], declared[axis]};
    if (range.high < 0) range.high = -1;
    if (range.low < 0 || (range.high >= 0 && range.high < range.low)) {
      fail("dimension {} has the empty range {} to {}", axis, range.low, range.high);
    }
    int64_t& size = input.shape[axis];
    size = std::max(size < 0 ? 1 : size, range.low);
    if (range.high >= 0) size = std::min(size, range.high);
  }
}

void resolve_input(Feature& input, ir::Type& type) {
  if (!type.has_rank) {
    type.has_rank = true;
    type.shape = Shape::filled(Shape::of(input.shape).rank(), kUnknownDim);
  }
  if (type.shape.is_static()) {
    input.shape = type.shape.to_vector();
    input.ranges.clear();
    input.enumerated_shapes.clear();
    return;
  }
  if (std::ssize(input.shape) != type.shape.rank()) {
    fail("its default shape is {}, but its type has {}", to_string(input.shape), type.shape);
  }
  if (input.enumerated_shapes.empty()) {
    resolve_ranges(input, type.shape);
  } else {
    resolve_enumerated(input, type.shape);
  }
  check_countable(Shape::of(input.shape));
}

}  // namespace

void derive_interface(ir::Function& function) {
  if (function.body.params.size() + function.body.results.size() > kMaxNames) {
    fail("the function has more than {} inputs, states and outputs", kMaxNames);
  }
  FunctionInfo& info = function.info;
  info.opset = fmt::format("ios{}", function.opset);
  for (const ir::ValueId id : function.body.params) {
    const ir::Value& value = function.values[id];
    const bool is_state = value.type.kind == ir::ValueKind::kState;
    if (is_state && !value.type.is_static()) fail("the state '{}' has no fixed shape", value.name);
    (is_state ? info.states : info.inputs).push_back(feature_of(value));
  }
  for (const ir::ValueId id : function.body.results) {
    const ir::Value& value = function.values[id];
    if (value.type.kind == ir::ValueKind::kState) fail("the state '{}' cannot be an output", value.name);
    // A module that returns one tensor twice converts to a program that lists it twice.
    if (find_feature(info.outputs, value.name) == nullptr) info.outputs.push_back(feature_of(value));
  }
}

Feature* find_feature(std::vector<Feature>& features, std::string_view name) {
  const auto found = std::ranges::find(features, name, &Feature::name);
  return found == features.end() ? nullptr : &*found;
}

void resolve_input_shapes(ir::Function& function) {
  for (const ir::ValueId id : function.body.params) {
    ir::Value& value = function.values[id];
    try {
      if (Feature* input = find_feature(function.info.inputs, value.name)) resolve_input(*input, value.type);
    } catch (const Error& error) {
      rethrow_at(fmt::format("input '{}'", value.name), error);
    }
  }
}

bool make_default(ir::Program& program, std::string_view name) {
  const auto found =
      std::ranges::find_if(program.functions, [&](const ir::Function& f) { return f.info.name == name; });
  if (found == program.functions.end()) return false;
  std::rotate(program.functions.begin(), found, found + 1);
  return true;
}

}  // namespace milrun::formats
