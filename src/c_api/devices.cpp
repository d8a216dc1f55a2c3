// The list of devices.
#include <vector>

#include "c_api/handles.h"
#include "milrun/device.h"

using namespace milrun;
using namespace milrun::c_api;

struct milrun_device_list {  // NOLINT(readability-identifier-naming): the C API names it
  std::vector<DeviceInfo> devices;
};

namespace {

const DeviceInfo* info_of(const milrun_device* device) { return reinterpret_cast<const DeviceInfo*>(device); }

}  // namespace

milrun_error* milrun_device_list_create(milrun_device_list** list) { return create(list, list_devices); }

void milrun_device_list_free(milrun_device_list* list) { delete list; }

const milrun_device* milrun_device_list_get(const milrun_device_list* list, size_t index) {
  if (list == nullptr || index >= list->devices.size()) return nullptr;
  return reinterpret_cast<const milrun_device*>(&list->devices[index]);
}

const char* milrun_device_get_id(const milrun_device* device) {
  return device != nullptr ? info_of(device)->id.c_str() : nullptr;
}

const char* milrun_device_get_name(const milrun_device* device) {
  return device != nullptr ? info_of(device)->name.c_str() : nullptr;
}

const char* milrun_device_get_driver(const milrun_device* device) {
  return device != nullptr ? info_of(device)->driver.c_str() : nullptr;
}

milrun_device_kind milrun_device_get_kind(const milrun_device* device) {
  constexpr milrun_device_kind kKinds[] = {MILRUN_DEVICE_DISCRETE, MILRUN_DEVICE_INTEGRATED, MILRUN_DEVICE_VIRTUAL,
                                           MILRUN_DEVICE_SOFTWARE};
  return device != nullptr ? kKinds[static_cast<int>(info_of(device)->kind)] : 0;
}

int64_t milrun_device_get_memory_bytes(const milrun_device* device) {
  return device != nullptr ? info_of(device)->memory_bytes : 0;
}

int32_t milrun_device_has_matrix_units(const milrun_device* device) {
  return device != nullptr && info_of(device)->has_matrix_units;
}

const char* milrun_device_get_missing(const milrun_device* device) {
  return device != nullptr && !info_of(device)->missing.empty() ? info_of(device)->missing.c_str() : nullptr;
}
