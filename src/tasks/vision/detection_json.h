// Detections as the command and the server write them.
#pragma once

#include <initializer_list>

#include "core/json.h"
#include "tasks/vision/detection.h"

namespace milrun::tasks {

/// Writes the members "width", "height" and "detections" of an object that the caller has begun.
void write_detections(JsonWriter& json, const Detections& detections);
/// The array that is the value of "detections".
void write_found(JsonWriter& json, const Detections& detections);

/// To a hundredth of a pixel, as coordinates are written.
double rounded_pixels(float pixels);
/// An array of coordinates.
void write_pixels(JsonWriter& json, std::initializer_list<float> coordinates);
/// Adds x, y and the score to an array that the caller has begun.
void write_key_point(JsonWriter& json, const KeyPoint& point);
/// An object that pycocotools takes as a compressed run-length encoding.
void write_mask(JsonWriter& json, const Mask& mask, Size photo);

}  // namespace milrun::tasks
