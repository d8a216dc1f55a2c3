// Fits an image to an image input of a model, for the command and the server.
#pragma once

#include <string>
#include <vector>

#include "core/error.h"
#include "tasks/image/image.h"

namespace milrun::tasks {

struct Stretching {
  bool is_allowed = false;
  // For the error if it is needed and not allowed.
  std::string taker;   ///< What takes the image, such as "input 'x'".
  std::string advice;  ///< How the user can allow it.
};

/// `shape` is [1, channels, height, width]. Without stretching, a flexible input gets the image at its own size.
inline Tensor to_image_input(const Image& image, const Feature& input, const std::vector<std::int64_t>& shape,
                             const Stretching& stretching) {
  const std::int64_t width = shape[3];
  const std::int64_t height = shape[2];
  if (stretching.is_allowed) return to_tensor(resize(image, width, height), input.color);
  const bool is_fixed = input.ranges.empty() && input.enumerated_shapes.empty();
  if (is_fixed && (image.width() != width || image.height() != height)) {
    fail_input("the image is {}x{}, and {} takes {}x{}; {} to stretch it", image.width(), image.height(),
               stretching.taker, width, height, stretching.advice);
  }
  return to_tensor(image, input.color);
}

}  // namespace milrun::tasks
