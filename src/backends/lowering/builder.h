// What a lowering rule writes its launches with.
//
// A rule works on TensorRefs, as the op's own code does, and may narrow or permute them as it likes. Their `data`
// points at nothing: it encodes one of the step's roles, and an offset.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <type_traits>
#include <vector>

#include "backends/gpu/lowered_step.h"
#include "backends/gpu/weights.h"
#include "ops/call.h"

namespace milrun::backends {

/// A rule throws it if it has no kernel for these operands. The step then runs on the CPU.
struct Declined {
  std::string reason;
};

/// Enough workgroups to keep a large GPU busy.
inline constexpr int64_t kBusyGroups = 128;
inline constexpr int kGroupThreads = 256;
/// The most turns that all the loops of one thread may take. Work that long cannot be split for a cancel or a driver's
/// watchdog, and lavapipe silently ends a thread's loops after 65535.
inline constexpr int64_t kMostTurns = 40'000;

class StepBuilder {
 public:
  struct Setup {
    Device& device;
    Weights* weights = nullptr;
    /// The function's values, by id.
    const ops::Operand* values = nullptr;
    /// By id: how far each starts after an address that is aligned, in bytes.
    const std::function<int64_t(ir::ValueId)>* misalignment = nullptr;
    /// Whether fp16-typed results are rounded.
    bool rounds = false;
    /// Whether the result already holds the first operand.
    bool updates_in_place = false;
    int step = 0;
  };

  explicit StepBuilder(const Setup& setup) : setup_(setup) {}

  Device& device() const { return setup_.device; }
  bool rounds() const { return setup_.rounds; }
  bool updates_in_place() const { return setup_.updates_in_place; }
  int step() const { return setup_.step; }

  TensorRef operand(const ops::Operand& operand);
  TensorRef result(const ops::Operand& result);
  /// The whole of a state.
  TensorRef state(const ops::Operand& state);
  /// A tensor whose place the caller of Stream::enqueue gives, and which is stored as a state of that type is.
  TensorRef stored_as_declared(const TensorType& type);
  TensorRef scratch(const Shape& shape);
  TensorRef table(std::vector<Word> words);
  TensorRef fault();
  const DeviceWeight& weight(const Constant& constant) const;

  /// Notes that the step changes this part of the state that is its first operand.
  void will_write(const TensorRef& window);
  void will_overwrite() { lowered_.overwrites = true; }

  bool is_stored_as_halves(const TensorRef& tensor) const { return tensors_[role_of(tensor)].element_bytes == 2; }
  /// Whether its first element starts at a multiple of 16 bytes.
  bool is_aligned(const TensorRef& tensor) const;

  LoweredStep finish() && { return std::move(lowered_); }

 private:
  friend class LaunchBuilder;

  struct TensorTraits {
    int element_bytes = sizeof(Word);
    int64_t misalignment = 0;
    bool is_rounded = false;
  };

  TensorRef add(Role role, const TensorRef& layout, const TensorTraits& traits);
  ir::ValueId id_of(const ops::Operand& operand) const { return static_cast<ir::ValueId>(&operand - setup_.values); }
  static int role_of(const TensorRef& tensor);
  static int64_t first_of(const TensorRef& tensor);

  Setup setup_;
  LoweredStep lowered_;
  std::vector<TensorTraits> tensors_;  ///< By role.
};

/// One launch being written. `Launcher` adds its parameters.
class LaunchBuilder {
 public:
  struct Size {
    int64_t groups;
    int threads = kGroupThreads;
    /// Of the loops of one thread.
    int64_t turns = 1;
    /// The arithmetic of one turn.
    int64_t turn_cost = 16;
  };

  LaunchBuilder(const LaunchBuilder&) = delete;
  LaunchBuilder& operator=(const LaunchBuilder&) = delete;

  template <class Value>
  void set(Setting setting, Value value) {
    kernel_.set(setting, value);
  }

  /// That of the device's matrix units.
  void set_matrix_shape();

  /// These two give a field of the parameters the address of the tensor's lowest element. They return the index of its
  /// first element from there, which is 0 unless a stride is negative.
  int read(Address& field, const TensorRef& tensor) { return touch(field, tensor, false); }
  int write(Address& field, const TensorRef& tensor);
  void read(Stored& field, const DeviceWeight& weight);
  /// Plain words, for a kernel that can decode a weight.
  void read(Stored& field, const TensorRef& tensor);
  /// For [batch..., rows, columns].
  void read(Matrices& field, const TensorRef& tensor);
  void write(Matrices& field, const TensorRef& tensor);

  /// Adds the launch to the step, with the parameters up to `end` if that is given.
  void finish(const Size& size, const void* end = nullptr);
  /// The same, with a thread for each of `count` elements.
  void finish_each(int64_t count, int64_t turns = 1, const void* end = nullptr);

 protected:
  LaunchBuilder(StepBuilder& step, KernelName name, const void* params, size_t size)
      : step_(step), kernel_{name}, params_(static_cast<const std::byte*>(params), size) {}
  ~LaunchBuilder() = default;

 private:
  int touch(Address& field, const TensorRef& tensor, bool is_written);

  StepBuilder& step_;
  Kernel kernel_;
  std::span<const std::byte> params_;
  std::vector<Access> accesses_;
};

template <class Params>
class Launcher : public LaunchBuilder {
  static_assert(sizeof(Params) <= kMostParamsBytes && std::is_trivially_copyable_v<Params>);

 public:
  Launcher(StepBuilder& step, KernelName name) : LaunchBuilder(step, name, &params, sizeof(Params)) {}

  Params params{};
};

/// Sets the strides of a batch of matrices, but not its address.
void set_strides(Matrices& field, const TensorRef& tensor);
/// `batch` has at most kBatchAxes.
void set_batch(Divisor (&field)[kBatchAxes], const Shape& batch);

/// An axis that several tensors have, with the stride of each.
struct SharedAxis {
  int64_t size;
  std::vector<int64_t> strides;
};

/// Drops the axes of size 1, and joins neighbours that every tensor walks as one. The innermost axis is the first.
std::vector<SharedAxis> join_axes(const std::vector<SharedAxis>& axes);

}  // namespace milrun::backends
