// The inputs of the calls that `check` and `compare` make. Each is read when its turn comes, so that a data set of any
// size takes the memory of one sample.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "milrun/info.h"
#include "milrun/tensor.h"

namespace milrun::diagnose {

/// The inputs of one call.
struct InputSet {
  std::string name;  ///< For messages. Empty if there is only one set.
  TensorMap tensors;
};

struct Samples {
  size_t count = 0;
  std::function<std::string(size_t index)> name;
  /// `side` is 0 for the model that is checked or the reference, and counts the candidates from 1, since a photo is
  /// prepared for each. A sample may be asked for several times.
  std::function<TensorMap(size_t index, size_t side)> read;

  static Samples of_one(TensorMap inputs);

  std::string name_of(size_t index) const { return count > 1 ? name(index) : ""; }
  InputSet at(size_t index, size_t side = 0) const { return {name_of(index), read(index, side)}; }
};

/// Is told how much of the work is done, from 0 to 1, and what it is.
using Progress = std::function<void(double fraction, const std::string& label)>;

/// If an array of `shape` is samples of an input that are stacked along the first axis, the shape of each. An array
/// that the function takes in one call is no stack.
std::optional<std::vector<std::int64_t>> shape_in_stack(const FunctionInfo& function, const std::string& input,
                                                        const std::vector<std::int64_t>& shape);

}  // namespace milrun::diagnose
