#pragma once

#include <cstddef>
#include <memory>
#include <span>

namespace milrun::kernels {

/// A copy that is aligned to a cache line. Successive ones share huge pages: every call reads all of a model's packed
/// weights, and in small pages they would miss the TLB each time.
std::shared_ptr<std::byte> lasting_copy(std::span<const std::byte> bytes);

}  // namespace milrun::kernels
