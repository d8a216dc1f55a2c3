// What `bench --profile` prints.
#pragma once

#include <span>

#include "core/json.h"
#include "runtime/profile.h"

namespace milrun::cli {

/// Writes an array with each step's figures for one call.
void write_profile(std::span<const runtime::StepProfile> steps, size_t calls, const std::string& device,
                   JsonWriter& json);

/// The steps that take the time, with those of the same op and shapes on one row.
void print_profile(std::span<const runtime::StepProfile> steps, size_t calls, const std::string& device);

}  // namespace milrun::cli
