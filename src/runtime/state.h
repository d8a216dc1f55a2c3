#pragma once

#include <atomic>
#include <string>
#include <vector>

#include "core/memory.h"
#include "core/state_buffer.h"
#include "milrun/model.h"

namespace milrun {

struct State::Impl {
  /// Holds a state for one operation. It throws if another thread has it.
  class Use {
   public:
    explicit Use(Impl* state);
    Use(const Use&) = delete;
    Use& operator=(const Use&) = delete;
    ~Use() { state_->is_in_use.store(false, std::memory_order_release); }

    Impl* operator->() const { return state_; }

   private:
    Impl* state_;
  };

  /// It throws if there is no such tensor.
  StateBuffer& at(std::string_view name);

  std::vector<std::string> names;
  std::vector<StateBuffer> buffers;
  MemoryCharge charge;  ///< For the buffers.
  std::atomic<bool> is_in_use = false;
};

}  // namespace milrun
