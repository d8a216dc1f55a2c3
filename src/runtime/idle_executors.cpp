#include "runtime/idle_executors.h"

#include <array>
#include <atomic>

#include "core/memory.h"

namespace milrun::runtime {

/// Shelves are reused and never freed, so any thread may walk their list at any time.
struct IdleExecutors::Shelf {
  static Shelf& claim() {
    set_idle_memory_release(release_all);
    for (Shelf* shelf = first.load(); shelf != nullptr; shelf = shelf->next) {
      if (!shelf->is_claimed.load() && !shelf->is_claimed.exchange(true)) return *shelf;
    }
    auto* shelf = new Shelf{.next = first.load()};
    while (!first.compare_exchange_weak(shelf->next, shelf)) {
    }
    return *shelf;
  }

  static void release_all() {
    for (Shelf* shelf = first.load(); shelf != nullptr; shelf = shelf->next) shelf->clear();
    BufferPool::trim_current();
  }

  void clear() {
    for (std::atomic<Executor*>& slot : slots) delete slot.exchange(nullptr);
  }

  static inline std::atomic<Shelf*> first = nullptr;

  Shelf* next = nullptr;
  std::atomic<bool> is_claimed = true;
  std::array<std::atomic<Executor*>, 64> slots{};
};

IdleExecutors::IdleExecutors() : shelf_(Shelf::claim()) {}

IdleExecutors::~IdleExecutors() {
  shelf_.clear();
  shelf_.is_claimed.store(false);
}

std::unique_ptr<Executor> IdleExecutors::take() const {
  for (std::atomic<Executor*>& slot : shelf_.slots) {
    if (slot.load(std::memory_order_relaxed) == nullptr) continue;
    if (Executor* executor = slot.exchange(nullptr)) return std::unique_ptr<Executor>(executor);
  }
  return nullptr;
}

void IdleExecutors::keep(std::unique_ptr<Executor> executor) const {
  for (std::atomic<Executor*>& slot : shelf_.slots) {
    executor.reset(slot.exchange(executor.release()));
    if (!executor) return;
  }
}

}  // namespace milrun::runtime
