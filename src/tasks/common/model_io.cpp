#include "tasks/common/model_io.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "core/buffer.h"
#include "core/checked.h"

namespace milrun::tasks {
namespace {

const Feature* find_named(const std::vector<Feature>& features, std::string_view name) {
  const auto found = std::ranges::find(features, name, &Feature::name);
  return found == features.end() ? nullptr : &*found;
}

}  // namespace

void throw_if_cancelled(const std::function<bool()>& cancelled) {
  if (cancelled && cancelled()) throw Error(Error::Kind::kCancelled, "the call was cancelled");
}

std::vector<std::int64_t> largest_shape(const Model& model, std::string_view input, std::size_t rank) {
  const Feature& feature = *find_input(model, input);
  std::vector<std::int64_t> shape = feature.shape;
  for (std::size_t axis = 0; axis < std::min(shape.size(), feature.ranges.size()); ++axis) {
    shape[axis] = std::max(shape[axis], feature.ranges[axis].high);
  }
  for (const std::vector<std::int64_t>& listed : feature.enumerated_shapes) shape = std::max(shape, listed);
  if (shape.size() != rank || std::ranges::min(shape) < 1) {
    fail("the input '{}' has shape [{}]; this kind of bundle gives it {} dimensions", input, fmt::join(shape, ", "),
         rank);
  }
  at_place(fmt::format("the input '{}'", input), [&] { check_floats_fit(shape); });
  return shape;
}

void check_floats_fit(const std::vector<std::int64_t>& shape) {
  std::int64_t bytes = sizeof(float);
  for (const std::int64_t size : shape) bytes = checked_mul(bytes, size);
  check_allocation(bytes);
}

const Feature* find_input(const Model& model, std::string_view name) {
  return find_named(model.function().inputs, name);
}

const Feature* find_output(const Model& model, std::string_view name) {
  return find_named(model.function().outputs, name);
}

std::string_view metadata_entry(const ModelInfo& info, const std::string& key) {
  const auto found = info.metadata.find(key);
  return found == info.metadata.end() ? std::string_view() : found->second;
}

std::string_view last_op_of(const FunctionInfo& function, const std::string& output) {
  const auto found = function.last_ops.find(output);
  return found == function.last_ops.end() ? std::string_view() : found->second;
}

double number_of(const TensorMap& outputs, std::string_view name) {
  const Tensor tensor = outputs.at(name).to(DType::kFp64);
  if (tensor.size() != 1) fail("the output '{}' has {} elements, not one", name, tensor.size());
  const double number = *static_cast<const double*>(tensor.data());
  if (!(std::abs(number) <= INT32_MAX)) fail("the output '{}' is {}; 'milrun check' can find the cause", name, number);
  return number;
}

Tensor one_integer(std::vector<std::int64_t> shape, std::int64_t value) {
  return {std::move(shape), std::vector<std::int32_t>{static_cast<std::int32_t>(value)}};
}

}  // namespace milrun::tasks
