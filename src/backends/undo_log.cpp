#include "backends/undo_log.h"

#include <algorithm>
#include <ranges>

#include "backends/lowering/elementwise.h"
#include "ops/moves.h"

namespace milrun::backends {
namespace {

DeviceState& mirror_of(const StateBuffer& state) { return static_cast<DeviceState&>(*state.mirror()); }

}  // namespace

void UndoLog::copy(const Entry& entry, bool restores, int step) {
  StepBuilder builder({.device = device_});
  const TensorRef whole = builder.stored_as_declared(entry.state->type());
  const TensorRef window{entry.window, entry.window.strides, ops::advanced(whole.data, entry.window.first)};
  const TensorRef saved = builder.stored_as_declared(entry.window);
  restores ? launch_copy(builder, saved, window) : launch_copy(builder, window, saved);
  Place places[] = {mirror_of(*entry.state).place(), entry.saved};
  stream_.enqueue(std::move(builder).finish(), places, step);
}

void UndoLog::save(StateBuffer& state, const StateWindow& window, int step) {
  const TensorType& type = state.type();
  int64_t& saved = saved_elements_[&state];
  if (saved >= type.shape.count()) return;
  saved += std::max(window.shape.count(), kAlignment);
  Entry entry{.state = &state,
              .window = saved < type.shape.count() ? window : StateWindow{type, dense_strides(type.shape)}};
  entry.saved = stream_.allocate(stored_bytes(type.dtype, entry.window.shape.count()));
  copy(entry, false, step);
  entry.launches = stream_.enqueued();
  entries_.push_back(std::move(entry));
}

void UndoLog::commit() {
  for (const Entry& entry : entries_) entry.state->mark_mirror_newer();
  entries_.clear();
  saved_elements_.clear();
}

void UndoLog::roll_back() noexcept {
  // A write waits for the copy of its window, so it cannot have begun unless that has ended.
  std::erase_if(entries_, [&](const Entry& entry) { return !stream_.has_completed(entry.launches); });
  try {
    stream_.discard();
    // One launch at a time fits in the buffers that the stream has, so this works even if memory is full.
    for (const Entry& entry : std::views::reverse(entries_)) {
      copy(entry, true, 0);
      stream_.run({});
    }
  } catch (...) {
    for (const Entry& entry : entries_) {
      if (entry.state->is_mirror_newer()) {
        mirror_of(*entry.state).mark_damaged();
      } else {
        entry.state->leave_device();
      }
    }
    stream_.discard();
  }
  entries_.clear();
  saved_elements_.clear();
}

}  // namespace milrun::backends
