#pragma once

#include <map>
#include <vector>

#include "backends/gpu/device_state.h"
#include "backends/gpu/stream.h"

namespace milrun::backends {

/// What one call overwrites of the states on a device. It is saved in the arena, so that a failed call can put it back.
class UndoLog {
 public:
  UndoLog(Device& device, Stream& stream) : device_(device), stream_(stream) {}

  /// Enqueues a copy of the window, which that step is about to write.
  void save(StateBuffer& state, const StateWindow& window, int step);
  /// The call has run to its end.
  void commit();
  /// The call has failed. A state that cannot be restored gives an error from then on, and never its changed contents.
  void roll_back() noexcept;

 private:
  struct Entry {
    StateBuffer* state;
    StateWindow window;
    Place saved;
    std::uint64_t launches;  ///< Stream::enqueued, just after the copy.
  };

  void copy(const Entry& entry, bool restores, int step);

  Device& device_;
  Stream& stream_;
  std::vector<Entry> entries_;
  /// A loop may write a state any number of times. Past its own size, it is saved whole, and then no more.
  std::map<const StateBuffer*, int64_t> saved_elements_;
};

}  // namespace milrun::backends
