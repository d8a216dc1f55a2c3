// A model as its files have it: unlike for running, the stages of a pipeline stay apart.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "formats/model_location.h"
#include "formats/model_proto.h"
#include "ir/program.h"

namespace milrun::exporters::coreml {

struct ModelTree {
  int64_t kind = formats::kMlProgram;
  int64_t specification_version = 0;
  /// The `ModelDescription`, which passes from one form to the other unchanged.
  std::string description;

  /// An ML Program, and the folder of the bundle that its "@model_path/" stands for.
  ir::Program program;
  std::string folder;
  std::vector<ModelTree> stages;
  std::vector<std::string> stage_names;  ///< Only a package may have them.
  /// The `Model` of a kind that is the same in both forms.
  std::string whole_model;
};

ModelTree read_model_tree(const formats::ModelLocation& location);

}  // namespace milrun::exporters::coreml
