// Constants on a device. Weights keep their stored form, and the kernels decode them as they read.
#pragma once

#include <map>
#include <mutex>

#include "backends/gpu/gpu.h"
#include "backends/gpu/params.h"
#include "core/constant.h"

namespace milrun::backends {

/// For `n` from 1 to 2^31.
Divisor divisor_of(int64_t n);

/// What a kernel needs in order to decode one weight.
struct DeviceWeight {
  Stored params{};
  Kernel::Settings settings;
  /// Whether the eight elements from each multiple of eight share their table and their scale.
  bool has_octets = true;
  std::vector<AllocationPtr> arrays;
};

/// The constants of one function, each uploaded when it is first used. Any thread may ask.
class Weights {
 public:
  explicit Weights(Gpu& gpu) : gpu_(gpu) {}

  /// For a constant with fewer than 2^31 elements. A form that the kernels cannot decode is expanded.
  const DeviceWeight& stored(const Constant& constant);
  /// Its elements as words.
  const AllocationPtr& words(const Constant& constant);

 private:
  Gpu& gpu_;
  std::mutex mutex_;
  std::map<const Constant*, DeviceWeight> stored_;
  std::map<const Constant*, AllocationPtr> words_;
};

}  // namespace milrun::backends
