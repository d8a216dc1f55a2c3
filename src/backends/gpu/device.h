// All that milrun asks of a GPU's API: to allocate, copy, compile, record, replay and time. Everything else in this
// folder, and the lowering of ops, is the same for any API.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "backends/gpu/kernels.h"
#include "milrun/device.h"

namespace milrun::backends {

/// Every allocation, and the parameters of every launch, start at a multiple of this.
inline constexpr std::int64_t kAlignment = 256;
/// A kernel's parameters are at most this large, and this much from their start on is readable.
inline constexpr std::int64_t kMostParamsBytes = 1280;

/// It must not outlive its device.
class Memory {
 public:
  enum class Kind : std::uint8_t {
    kDevice,   ///< For kernels.
    kStaging,  ///< For the CPU, and for copies to and from the other kind.
  };

  Memory() = default;
  Memory(const Memory&) = delete;
  Memory& operator=(const Memory&) = delete;
  virtual ~Memory() = default;

  std::int64_t bytes = 0;
  std::uint64_t address = 0;    ///< For kDevice.
  std::byte* mapped = nullptr;  ///< For kStaging.
};

/// A compiled kernel, whose meaning only its device knows. It lasts as long as the device.
using Program = std::uintptr_t;

struct Copy {
  const Memory* from;
  std::int64_t from_offset;
  const Memory* to;
  std::int64_t to_offset;
  std::int64_t bytes;

  friend bool operator==(const Copy&, const Copy&) = default;
};

struct Launch {
  Program program;
  std::uint32_t groups;
  std::uint32_t params_offset;
  /// Whether all launches before it must have ended. Otherwise it may overlap them.
  bool waits;
  /// The base-2 logarithm of a workgroup's arithmetic, roughly. A device splits long work by it.
  std::uint8_t group_cost;

  friend bool operator==(const Launch&, const Launch&) = default;
};

/// The three lists run one after another. What varies from call to call is in `params`, not here.
struct Commands {
  std::vector<Copy> before;
  std::vector<Launch> launches;
  std::vector<Copy> after;
  const Memory* params = nullptr;
  bool is_timed = false;

  friend bool operator==(const Commands&, const Commands&) = default;
};

/// For one thread at a time. The memory that its commands name must last while it is replayed.
class Recording {
 public:
  Recording() = default;
  Recording(const Recording&) = delete;
  Recording& operator=(const Recording&) = delete;
  virtual ~Recording() = default;

  /// Runs the commands and waits for them, polling the thread's StopCheck. Even if it throws, the device is done with
  /// them by then, and `completed` is the number of launches that ran to their end.
  virtual void replay(std::size_t& completed) = 0;
  /// Of each launch in the last replay, if the commands are timed.
  virtual std::vector<double> seconds() const = 0;
};

struct MatrixShape {
  int rows;
  int columns;
  int depth;

  friend bool operator==(const MatrixShape&, const MatrixShape&) = default;
};

/// Any thread may use it. Each method throws an error of the kind kEnvironment if the device fails.
class Device {
 public:
  Device() = default;
  Device(const Device&) = delete;
  Device& operator=(const Device&) = delete;
  virtual ~Device() = default;

  virtual const DeviceInfo& info() const = 0;
  virtual int subgroup_size() const = 0;
  /// Of the matrix units, if the kernels are to use them.
  virtual std::optional<MatrixShape> matrix_shape() const = 0;

  /// The most memory of the kind kDevice that has been allocated at a time.
  virtual std::int64_t peak_bytes() const = 0;

  /// Throws if the device is lost, or belongs to the process from which this one was forked. It takes no lock.
  virtual void check_usable() const = 0;

  virtual std::unique_ptr<Memory> allocate(std::int64_t bytes, Memory::Kind kind) = 0;
  virtual Program compile(const Kernel& kernel) = 0;
  virtual std::unique_ptr<Recording> record(const Commands& commands) = 0;
};

}  // namespace milrun::backends
