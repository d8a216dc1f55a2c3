// A state tensor with an undo log. Before a call first writes to a page, the page's old bytes are copied, so that a
// call which fails can be rolled back without copying the whole state.
#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "core/tensor_ref.h"

namespace milrun {

/// A state's elements somewhere else, such as in a GPU's memory.
class StateMirror {
 public:
  StateMirror() = default;
  StateMirror(const StateMirror&) = delete;
  StateMirror& operator=(const StateMirror&) = delete;
  virtual ~StateMirror() = default;

  virtual void read(std::span<std::byte> bytes) const = 0;
  virtual void write(std::span<const std::byte> bytes) = 0;
};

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

  // While it has a mirror, calls work on that, and `data` is current only after `fetch`.
  StateMirror* mirror() const { return mirror_.get(); }
  void move_to(std::shared_ptr<StateMirror> mirror);
  bool is_mirror_newer() const { return is_mirror_newer_; }
  void mark_mirror_newer() { is_mirror_newer_ = true; }
  void fetch();
  /// Fetches, and drops the mirror. A copy of a state must do so, or the two would share it.
  void leave_device();

 private:
  /// One row of a typical KV cache, so that a decode step logs little more than it writes.
  static constexpr size_t kPageBytes = 256;

  struct Region {
    size_t first_page;
    size_t bytes;
    bool was_zeros;  ///< Its bytes are then not in the log.
  };

  void update_mirror();
  void mark_unchecked(size_t first_byte, size_t bytes);
  bool is_finite(size_t first_byte, size_t bytes) const;

  TensorType type_;
  std::vector<std::byte> bytes_;
  std::vector<char> page_is_logged_;
  std::vector<Region> logged_regions_;
  std::vector<std::byte> logged_bytes_;
  /// The first bytes and the sizes of the only parts that may not be finite.
  std::vector<std::pair<size_t, size_t>> unchecked_;
  std::shared_ptr<StateMirror> mirror_;
  bool is_mirror_newer_ = false;
};

}  // namespace milrun
