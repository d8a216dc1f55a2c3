#include "info.h"

namespace milrun::python {
namespace {

using namespace nb::literals;

nb::object info_class(const char* name) { return nb::module_::import_("milrun._info").attr(name); }

nb::object convert(std::int64_t value) { return nb::int_(value); }
nb::object convert(double value) { return nb::float_(value); }
nb::object convert(const std::string& value) { return to_text(value); }
nb::object convert(const DimRange& range) {
  return nb::make_tuple(range.low, range.high < 0 ? nb::none() : convert(range.high));
}
nb::object convert(ColorLayout color) {
  constexpr const char* kNames[] = {"", "gray", "rgb", "bgr", "gray_float"};
  return color == ColorLayout::kNone ? nb::none() : to_text(kNames[static_cast<int>(color)]);
}
nb::object convert(const Classes& classes);
nb::object convert(const Feature& feature);
nb::object convert(const FunctionInfo& function);

template <class T>
nb::object convert(const std::optional<T>& value) {
  return value ? convert(*value) : nb::none();
}

template <class T>
nb::object convert(const std::vector<T>& values) {
  nb::list list;
  for (const T& value : values) list.append(convert(value));
  return nb::tuple(list);
}

template <class T>
nb::object convert(const std::map<std::string, T>& values) {
  nb::dict dict;
  for (const auto& [key, value] : values) dict[to_text(key)] = convert(value);
  return dict;
}

template <class T>
nb::dict by_name(const std::vector<T>& values) {
  nb::dict dict;
  for (const T& value : values) dict[to_text(value.name)] = convert(value);
  return dict;
}

nb::object convert(const Feature& feature) {
  nb::list shape;
  for (const std::int64_t dim : feature.shape) shape.append(dim < 0 ? nb::none() : convert(dim));
  return info_class("Feature")("name"_a = convert(feature.name), "dtype"_a = to_text(to_string(feature.dtype)),
                               "shape"_a = nb::tuple(shape), "description"_a = convert(feature.description),
                               "ranges"_a = convert(feature.ranges),
                               "enumerated_shapes"_a = convert(feature.enumerated_shapes),
                               "default_value"_a = convert(feature.default_value), "color"_a = convert(feature.color));
}

nb::object convert(const Classes& classes) {
  nb::list labels;
  for (const std::string& label : classes.labels) {
    labels.append(classes.labels_are_integers ? nb::int_(convert(label)) : convert(label));
  }
  return info_class("Classes")(
      "labels"_a = nb::tuple(labels), "scores_output"_a = convert(classes.scores_output),
      "label_output"_a = classes.label_output.empty() ? nb::none() : convert(classes.label_output));
}

nb::object convert(const FunctionInfo& function) {
  return info_class("FunctionInfo")("name"_a = convert(function.name), "opset"_a = convert(function.opset),
                                    "inputs"_a = by_name(function.inputs), "outputs"_a = by_name(function.outputs),
                                    "states"_a = by_name(function.states), "classes"_a = convert(function.classes),
                                    "op_counts"_a = convert(function.op_counts),
                                    "missing_ops"_a = convert(function.missing_ops));
}

}  // namespace

nb::object to_python(const ModelInfo& info) {
  return info_class("ModelInfo")("functions"_a = by_name(info.functions), "metadata"_a = convert(info.metadata),
                                 "weight_bytes"_a = convert(info.weight_bytes));
}

}  // namespace milrun::python
