#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "milrun/export.h"

namespace milrun {

/// A device that Vulkan offers.
struct DeviceInfo {
  /// From the best to the worst.
  enum class Kind : std::uint8_t { kDiscrete, kIntegrated, kVirtual, kSoftware };

  std::string id;  ///< What Options::device calls it, such as "vulkan:0".
  std::string name;
  std::string driver;
  Kind kind = Kind::kSoftware;
  std::int64_t memory_bytes = 0;
  bool has_matrix_units = false;
  /// Empty if milrun can use the device. Otherwise it is a feature that the device lacks.
  std::string missing;
};

/// "discrete", "integrated", "virtual" or "software".
MILRUN_API std::string_view to_string(DeviceInfo::Kind kind);

/// Opens the Vulkan loader. If there is no loader, driver or device, it throws an error that says what to install.
MILRUN_API std::vector<DeviceInfo> list_devices();

/// Throws unless the name is "cpu", "gpu" or "vulkan:N". It looks for no device.
MILRUN_API void check_device_name(std::string_view name);

/// What Model::device would give for that name. It throws as a Model would if there is no such device.
MILRUN_API std::string resolve_device(std::string_view name);

}  // namespace milrun
