#pragma once

#include <atomic>
#include <memory>
#include <utility>

namespace milrun {

/// Holds at most one object of each type, built on first use. Any thread may ask. It takes no lock, so a `fork` in the
/// middle of a build cannot leave it stuck; two threads may both build, and one result is kept.
class DerivedCache {
 public:
  DerivedCache() = default;
  DerivedCache(const DerivedCache&) = delete;
  DerivedCache& operator=(const DerivedCache&) = delete;
  ~DerivedCache() {
    for (const Node* node = head_.load(); node != nullptr;) delete std::exchange(node, node->next);
  }

  template <class T>
  const T* find() const {
    return find_from<T>(head_.load(std::memory_order_acquire));
  }

  template <class T, class Build>
  const T& get(Build&& build) const {
    if (const T* found = find<T>()) return *found;
    auto node = std::make_unique<Node>(Node{&kTag<T>, std::make_shared<const T>(build()), head_.load()});
    do {
      if (const T* found = find_from<T>(node->next)) return *found;
    } while (!head_.compare_exchange_weak(node->next, node.get()));
    return *static_cast<const T*>(node.release()->object.get());
  }

 private:
  struct Node {
    const void* tag;
    std::shared_ptr<const void> object;
    const Node* next;
  };

  /// Its address stands for the type. It is not const, so that no linker folds two of them together.
  template <class T>
  static inline char kTag = 0;  // NOLINT(readability-identifier-naming)

  template <class T>
  static const T* find_from(const Node* node) {
    while (node != nullptr && node->tag != &kTag<T>) node = node->next;
    return node != nullptr ? static_cast<const T*>(node->object.get()) : nullptr;
  }

  mutable std::atomic<const Node*> head_ = nullptr;
};

}  // namespace milrun
