// MIL's `classify` returns a label and a dictionary, which are no tensors. In milrun a classifier returns its tensor of
// probabilities, and its FunctionInfo has the labels.
#pragma once

#include "ir/program.h"

namespace milrun::importers {

/// Replaces a `classify` op, and takes the label out of the function's results.
void lower_classify(ir::Function& function);

/// Does the same for a compiled classifier, which has lost that op and returns `probabilities` under a name of its own.
void make_classifier(ir::Function& function, ir::ValueId probabilities, Classes classes);

}  // namespace milrun::importers
