// Detections as the command and the server write them.
#pragma once

#include "core/json.h"
#include "tasks/vision/detection.h"

namespace milrun::tasks {

/// Writes the members "width", "height" and "detections" of an object that the caller has begun.
void write_detections(JsonWriter& json, const Detections& detections);

}  // namespace milrun::tasks
