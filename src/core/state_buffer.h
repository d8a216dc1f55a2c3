// A state tensor with an undo log. Before a call first writes to a page, the page's old bytes are copied, so that a
// call which fails can be rolled back without copying the whole state.
#pragma once

#include <cstddef>
#include <utility>
#include <vector>

#include "core/tensor_ref.h"

namespace milrun {

/// One state tensor, in its declared type, with a log that can take back the writes of the current call.
class StateBuffer {
 public:
  /// Starts as zeros.
  explicit StateBuffer(const TensorType& type);

  const TensorType& type() const { return type_; }
  const std::byte* data() const { return bytes_.data(); }
  size_t size_bytes() const { return bytes_.size(); }

  /// Logs the old contents of `count` elements, and returns the address of the first. Call it from one thread.
  std::byte* modify(int64_t first, int64_t count);
  // These two are for use between calls, and keep no log.
  void assign(const void* contents);
  void reset();

  /// Whether it holds no infinity and no NaN. It reads only what has been written since it last looked.
  bool is_finite();

  void commit();
  void roll_back();

 private:
  /// One row of a typical KV cache, so that a decode step logs little more than it writes.
  static constexpr size_t kPageBytes = 256;

  struct Region {
    size_t first_page;
    size_t bytes;
    bool was_zeros;  ///< Its bytes are then not in the log.
  };

  void mark_unchecked(size_t first_byte, size_t bytes);
  bool is_finite(size_t first_byte, size_t bytes) const;

  TensorType type_;
  std::vector<std::byte> bytes_;
  std::vector<char> page_is_logged_;
  std::vector<Region> logged_regions_;
  std::vector<std::byte> logged_bytes_;
  /// The first bytes and the sizes of the only parts that may not be finite.
  std::vector<std::pair<size_t, size_t>> unchecked_;
};

}  // namespace milrun
