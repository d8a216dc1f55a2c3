#include "backends/devices.h"

#include <algorithm>
#include <charconv>
#include <map>
#include <mutex>
#include <optional>

#include "backends/vulkan/device.h"
#include "backends/vulkan/instance.h"
#include "core/error.h"

namespace milrun {
namespace {

std::optional<size_t> vulkan_index(std::string_view name) {
  constexpr std::string_view kPrefix = "vulkan:";
  if (!name.starts_with(kPrefix)) return std::nullopt;
  size_t index = 0;
  const char* end = name.data() + name.size();
  const auto [next, error] = std::from_chars(name.data() + kPrefix.size(), end, index);
  return next == end && error == std::errc() ? std::optional(index) : std::nullopt;
}

std::string describe_devices(const std::vector<DeviceInfo>& devices) {
  std::string text;
  for (const DeviceInfo& device : devices) {
    const std::string lack = device.missing.empty() ? "" : ", which lacks " + device.missing;
    text +=
        fmt::format("{}{} ({}, {}{})", text.empty() ? "" : ", ", device.id, device.name, to_string(device.kind), lack);
  }
  return text;
}

size_t choose_device(std::string_view name, const std::vector<DeviceInfo>& devices) {
  if (const std::optional<size_t> index = vulkan_index(name)) {
    if (*index >= devices.size())
      fail_environment("there is no device '{}'; Vulkan offers {}", name, describe_devices(devices));
    const DeviceInfo& device = devices[*index];
    if (!device.missing.empty())
      fail_environment("{} ({}) lacks {}; a newer driver may have it", device.id, device.name, device.missing);
    return *index;
  }
  const auto best = std::ranges::min_element(devices, {}, [](const DeviceInfo& device) {
    return std::tuple(!device.missing.empty(), device.kind, -device.memory_bytes);
  });
  if (!best->missing.empty() || best->kind == DeviceInfo::Kind::kSoftware) {
    fail_environment(
        "there is no GPU that milrun can use: Vulkan offers only {}, and 'gpu' never means a software device. {}",
        describe_devices(devices), backends::vulkan::kDriverAdvice);
  }
  return best - devices.begin();
}

}  // namespace

std::string_view to_string(DeviceInfo::Kind kind) {
  constexpr std::string_view kNames[] = {"discrete", "integrated", "virtual", "software"};
  return kNames[static_cast<int>(kind)];
}

std::vector<DeviceInfo> list_devices() {
  std::vector<DeviceInfo> devices;
  for (const auto& adapter : backends::vulkan::Instance::get().adapters) devices.push_back(adapter.info);
  return devices;
}

void check_device_name(std::string_view name) {
  if (name != "cpu" && name != "gpu" && !vulkan_index(name))
    fail_input("there is no device '{}'; the devices are 'cpu', 'gpu' and 'vulkan:N', where N is a number", name);
}

std::string resolve_device(std::string_view name) {
  check_device_name(name);
  if (name == "cpu") return "cpu";
  const std::vector<DeviceInfo> devices = list_devices();
  return devices[choose_device(name, devices)].id;
}

std::shared_ptr<backends::Gpu> backends::open_gpu(std::string_view name) {
  check_device_name(name);
  if (name == "cpu") return nullptr;
  const size_t index = choose_device(name, list_devices());
  // They are never closed, since a driver may have shut down by the time that static objects are destroyed.
  static auto& open = *new std::map<size_t, std::shared_ptr<Gpu>>;
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  std::shared_ptr<Gpu>& gpu = open[index];
  if (!gpu || !gpu->is_usable())
    gpu = std::make_shared<Gpu>(vulkan::open_device(vulkan::Instance::get().adapters[index]));
  return gpu;
}

}  // namespace milrun
