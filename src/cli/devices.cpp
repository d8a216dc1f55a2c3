// milrun devices
#include <memory>

#include "cli/commands.h"
#include "cli/outputs/print.h"
#include "core/error.h"
#include "core/json.h"
#include "milrun/device.h"
#include "milrun/memory.h"

namespace milrun::cli {
namespace {

/// The id of the device that "gpu" means. If there is none, it is empty, and a note says why.
std::string find_best_gpu() {
  try {
    return resolve_device("gpu");
  } catch (const Error& error) {
    print_message("note", error.what());
    return {};
  }
}

void print_devices(bool as_json) {
  const std::vector<DeviceInfo> devices = list_devices();
  const std::string best = find_best_gpu();
  JsonWriter json(2);
  std::vector<std::vector<std::string>> rows = {{"device", "name", "kind", "memory", "matrix units", "driver", "note"}};
  const auto add = [&](const DeviceInfo& device, std::string_view kind) {
    json.begin_object().member("id", device.id).member("name", device.name).member("kind", kind);
    json.member("memory_bytes", device.memory_bytes).member("has_matrix_units", device.has_matrix_units);
    json.member("driver", device.driver).member_or_null("missing", !device.missing.empty(), device.missing);
    json.member("is_best_gpu", device.id == best).end_object();
    const std::string lack = device.missing.empty() ? "" : "unusable: it lacks " + device.missing;
    rows.push_back({device.id, device.name, std::string(kind),
                    fmt::format("{:.1f} GiB", static_cast<double>(device.memory_bytes) / (1 << 30)),
                    device.has_matrix_units ? "yes" : "no", device.driver,
                    device.id == best ? "'gpu' means this one" : lack});
  };
  json.begin_object().key("devices").begin_array();
  add({.id = "cpu", .name = std::string(instruction_set()), .memory_bytes = static_cast<std::int64_t>(max_memory())},
      "cpu");
  for (const DeviceInfo& device : devices) add(device, to_string(device.kind));
  as_json ? print_json(std::move(json.end_array().end_object()).text()) : print_table(rows);
}

}  // namespace

Command devices_command() {
  const auto as_json = std::make_shared<bool>();
  return {"devices", "List the devices that --device can name", {json_option(*as_json)}, [as_json](const Job&) {
            print_devices(*as_json);
          }};
}

}  // namespace milrun::cli
