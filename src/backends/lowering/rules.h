// Which ops have kernels on a device. The ops themselves know nothing of devices.
#pragma once

#include <span>
#include <string_view>

#include "backends/lowering/builder.h"
#include "ops/op.h"

namespace milrun::backends {

struct Rule {
  std::string_view op;
  /// Writes the launches of a step that has been laid out, and whose results are not all empty. It may throw Declined.
  void (*lower)(StepBuilder& builder, const ops::Call& call, ops::Operands results);
  /// It only moves its kStrided operands, which may be empty, and reads the elements of its kData ones on the CPU.
  bool only_moves = false;
};

/// Null if the op has no kernel.
const Rule* find_rule(const ops::OpDef& def);

/// Checks what every rule takes for granted, and applies the rule.
void lower(const Rule& rule, StepBuilder& builder, const ops::Call& call, ops::Operands results);

// The rules of each file.
std::span<const Rule> attention_rules();
std::span<const Rule> conv_rules();
std::span<const Rule> elementwise_rules();
std::span<const Rule> gather_rules();
std::span<const Rule> image_rules();
std::span<const Rule> matmul_rules();
std::span<const Rule> slice_rules();
std::span<const Rule> state_rules();
/// For any op that has `lower`, and for any that has `copies`.
extern const Rule kLoweredRule;
extern const Rule kCopiesRule;

}  // namespace milrun::backends
