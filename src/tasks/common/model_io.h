// What pipelines need around the calls of their models: finding and sizing inputs, and reading outputs. The pipelines
// add the model's name to the errors, with `at_place`.
#pragma once

#include <cstdint>
#include <functional>
#include <string_view>
#include <vector>

#include "core/place.h"
#include "milrun/model.h"

namespace milrun::tasks {

/// For stretches of work that call no model. `cancelled` is as in CallOptions.
void throw_if_cancelled(const std::function<bool()>& cancelled);

/// The shape of an input that the model has, which must be of this rank and not empty. If the input is flexible, this
/// is the largest that it takes. It must fit in memory.
std::vector<std::int64_t> largest_shape(const Model& model, std::string_view input, std::size_t rank);

/// Throws if floats of this shape, which a model declares, would pass the limit on memory.
void check_floats_fit(const std::vector<std::int64_t>& shape);

/// Null if there is none.
const Feature* find_input(const Model& model, std::string_view name);
const Feature* find_output(const Model& model, std::string_view name);

/// These two are empty if there is no such entry.
std::string_view metadata_entry(const ModelInfo& info, const std::string& key);
std::string_view last_op_of(const FunctionInfo& function, const std::string& output);

/// The one element of an output.
double number_of(const TensorMap& outputs, std::string_view name);

/// A tensor of this shape, in which all dimensions are 1.
Tensor one_integer(std::vector<std::int64_t> shape, std::int64_t value);

}  // namespace milrun::tasks
