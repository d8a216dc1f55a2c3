// From the -i of `check` and `compare` to their samples.
#pragma once

#include <string>

#include "cli/batch/batch.h"
#include "cli/call_setup.h"
#include "diagnose/compare/labels.h"
#include "diagnose/samples.h"
#include "tasks/vision/photo_input.h"

namespace milrun::cli {

struct DataSetArguments : CallArguments {
  BatchArguments batch;  ///< Only its options for lists are used.
  tasks::PhotoOptions photo;
  std::string label_column;
};

/// Those for lists and photos, which follow `call_options`.
OptionList data_set_options(DataSetArguments& arguments);

struct DataSet {
  diagnose::Samples samples;
  /// Those that came with the samples: their folders, a list's column, or an array beside a stack.
  diagnose::Labels labels;
  bool has_photos = false;
};

/// An input that is given several times makes as many samples, and one that is given once is in all of them. `sides`
/// has the path of a model for each side, and `model` is the first. The arguments must outlive the result.
DataSet gather_data_set(const Model& model, const DataSetArguments& arguments, const Strings& sides);

}  // namespace milrun::cli
