// The parts of JSON that the reports of `check` and `compare` share. Each function adds to the object that is open.
#pragma once

#include <optional>
#include <string_view>

#include "core/json.h"
#include "diagnose/difference.h"
#include "diagnose/site.h"

namespace milrun::diagnose {

inline constexpr int kJsonIndent = 2;

std::optional<double> measured_snr(const Difference& values);

void write_place(JsonWriter& json, const Site& site);
void write_place_and_values(JsonWriter& json, const Site& site, const Difference& values);

void write_objects(JsonWriter& json, std::string_view key, const auto& items, const auto& write_item) {
  json.key(key).array(items, [&](const auto& item) { json.object([&] { write_item(json, item); }); });
}

}  // namespace milrun::diagnose
