#include "runtime/footprints.h"

#include <algorithm>
#include <cstdint>

namespace milrun::runtime {

void Footprints::add(const void* start, size_t bytes) {
  constexpr size_t kCacheLine = 64;
  constexpr size_t kMostBytes = 8 * kCacheLine;
  // A line that one of the last few steps needed is still there.
  constexpr ptrdiff_t kRecentLines = 64;
  if (start == nullptr || bytes == 0) return;
  const auto* first = static_cast<const std::byte*>(start);
  const std::byte* end = first + std::min(bytes, kMostBytes);
  for (const std::byte* line = first - reinterpret_cast<uintptr_t>(first) % kCacheLine; line < end;
       line += kCacheLine) {
    if (std::find(lines_.end() - std::min(kRecentLines, std::ssize(lines_)), lines_.end(), line) == lines_.end())
      lines_.push_back(line);
  }
}

void Footprints::add_step(const Plan& plan, const Step& step, const ops::Operand* table) {
  starts_.push_back(lines_.size());
  add(&step, sizeof step);
  add(&step.op->outputs, sizeof(std::vector<ir::ValueId>));
  for (const auto* ids : {&step.op->outputs, &step.binding.operands, &step.binding.starts, &step.dying})
    add(ids->data(), ids->size() * sizeof(ir::ValueId));
  for (const ir::ValueId id : step.op->outputs) {
    add(&table[id], sizeof(ops::Operand));
    add(&plan.function.type(id), sizeof(ir::Type));
  }
  for (const ir::ValueId id : step.binding.operands) {
    const ops::Operand& operand = table[id];
    add(&operand, sizeof operand);
    if (operand.constant == nullptr) continue;
    operand.data != nullptr ? add(operand.data, operand.count() * sizeof(Word))
                            : add(operand.constant, sizeof(Constant));
  }
}

bool outgrows_caches(const Plan& plan) {
  int64_t room = int64_t{16} << 20;
  return std::ranges::any_of(plan.function.values, [&](const ir::Value& value) {
    return value.constant != nullptr && (room -= value.constant->shape.count()) < 0;
  });
}

}  // namespace milrun::runtime
