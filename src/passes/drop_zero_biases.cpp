// coremltools gives a bias of zeros to each linear layer that has none. With one row, waiting for it to come from
// memory takes a noticeable part of the product's time.
#include <algorithm>

#include "passes/graph.h"

namespace milrun::passes {
namespace {

/// It bounds the work of a load.
constexpr size_t kMostBytes = 256 << 10;

bool is_zeros(const Constant& constant) {
  const Dense* dense = constant.as<Dense>();
  if (dense == nullptr || dense->bytes.empty() || dense->bytes.size() > kMostBytes) return false;
  const std::span<const std::byte> bytes = dense->bytes;
  return bytes[0] == std::byte{} && std::ranges::equal(bytes.subspan(1), bytes.first(bytes.size() - 1));
}

}  // namespace

void drop_zero_biases(Graph& graph) {
  graph.for_each_op("linear", [&](const Op& op) {
    // With a weight of unknown size, the call still has to check the bias against it.
    if (op.arg("bias") == kNoValue || graph.constant(op.arg("weight")) == nullptr) return;
    const Constant* bias = graph.constant(op.arg("bias"));
    if (bias != nullptr && is_zeros(*bias)) graph.set_arg(op, "bias", kNoValue);
  });
}

}  // namespace milrun::passes
