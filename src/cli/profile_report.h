// What `bench --profile` prints.
#pragma once

#include <nlohmann/json.hpp>
#include <span>

#include "runtime/profile.h"

namespace milrun::cli {

/// Each step, per call.
nlohmann::ordered_json profile_json(std::span<const runtime::StepProfile> steps, size_t calls);

/// The steps that take the time, with those of the same op and shapes on one row.
void print_profile(std::span<const runtime::StepProfile> steps, size_t calls);

}  // namespace milrun::cli
