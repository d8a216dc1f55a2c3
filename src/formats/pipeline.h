// A pipeline becomes one function: its stages in order, joined by the names of their features.
#pragma once

#include <vector>

#include "formats/description.h"

namespace milrun::formats {

/// Bounds the work that a file of nested pipelines can ask for.
class StageBudget {
 public:
  void spend() {
    if (++spent_ > kMaxStages) fail("the pipeline has more than {} stages", kMaxStages);
  }

 private:
  static constexpr int kMaxStages = 128;
  int spent_ = 0;
};

/// A `NonMaximumSuppression` model, as a program of one op.
ir::Program read_suppression(const ProtoMessage& message, const FunctionDescription& described);

/// Joins the stages' default functions. The pipeline's description is still to be applied to the result.
ir::Program join_stages(std::vector<ir::Program> stages, const FunctionDescription& described);

}  // namespace milrun::formats
