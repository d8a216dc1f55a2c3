#include "runtime/step_prefetcher.h"

#include <algorithm>
#include <cstdint>

#include "core/buffer.h"

namespace milrun::runtime {

StepPrefetcher::StepPrefetcher(const Plan& plan, std::span<const Layout> layouts, const ops::Operand* table) {
  constexpr int64_t kWeightsThatFitCaches = int64_t{1} << 20;
  int64_t room = kWeightsThatFitCaches;
  const auto overflows = [&](const ir::Value& value) {
    return value.constant != nullptr && (room -= value.constant->shape.count()) < 0;
  };
  if (std::ranges::none_of(plan.function.values, overflows)) return;
  for (const Step& step : plan.body.steps) {
    const Layout& layout = layouts[step.index];
    add_step(plan, step, table);
    add(&layout, sizeof layout);
    add(layout.views.data(), layout.views.size() * sizeof(Layout::View));
  }
}

void StepPrefetcher::add(const void* start, size_t bytes) {
  constexpr size_t kMostBytes = 8 * kCacheLine;
  // A cache line that one of the last few steps needed is still there.
  constexpr ptrdiff_t kRecentLines = 64;
  if (start == nullptr || bytes == 0) return;
  const auto* first = static_cast<const std::byte*>(start);
  const std::byte* end = first + std::min(bytes, kMostBytes);
  for (const std::byte* address = first - reinterpret_cast<uintptr_t>(first) % kCacheLine; address < end;
       address += kCacheLine) {
    if (std::find(cache_lines_.end() - std::min(kRecentLines, std::ssize(cache_lines_)), cache_lines_.end(), address) ==
        cache_lines_.end())
      cache_lines_.push_back(address);
  }
}

void StepPrefetcher::add_step(const Plan& plan, const Step& step, const ops::Operand* table) {
  starts_.push_back(cache_lines_.size());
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

}  // namespace milrun::runtime
