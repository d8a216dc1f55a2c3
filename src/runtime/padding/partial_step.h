#pragma once

#include <vector>

#include "runtime/buffer_pool.h"
#include "runtime/padding/cut.h"
#include "runtime/padding/local_step.h"

namespace milrun::runtime {

/// Runs an op, as it is, on parts of its operands. Those that it cannot read in place are copied.
class PartialStep {
 public:
  explicit PartialStep(BufferPool& pool) : pool_(pool) {}

  /// `cut` is of the kind kPart, and the result in `table` has its buffer.
  void run(const Step& step, const Cut& cut, const ops::Operand* table, const kernels::Context& context);

 private:
  TensorRef spare(DType dtype, const Shape& shape);
  TensorRef given(const TensorRef& whole, const Need& need, bool may_be_strided, const kernels::Context& context);

  BufferPool& pool_;
  LocalStep local_;
  std::vector<BufferPool::Id> spares_;
};

}  // namespace milrun::runtime
