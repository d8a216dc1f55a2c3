// Fits an image to an image input of a model, for the command and the server.
#pragma once

#include <string>
#include <vector>

#include "core/error.h"
#include "tasks/image/scale.h"

namespace milrun::tasks {

struct Resizing {
  std::string scaling;  ///< As `parse_scaling` takes it. Empty if the image may not be resized.
  // For the error if it is needed and not allowed.
  std::string taker;   ///< What takes the image, such as "input 'x'".
  std::string advice;  ///< How the user can allow it.
};

/// `shape` is [1, channels, height, width]. Without a scaling, a flexible input gets the image at its own size.
inline Tensor to_image_input(const Image& image, const Feature& input, const std::vector<std::int64_t>& shape,
                             const Resizing& resizing) {
  const std::int64_t width = shape[3];
  const std::int64_t height = shape[2];
  if (!resizing.scaling.empty())
    return to_tensor(resize(image, {width, height}, parse_scaling(resizing.scaling)), input.color);
  const bool is_fixed = input.ranges.empty() && input.enumerated_shapes.empty();
  if (is_fixed && (image.width() != width || image.height() != height)) {
    fail_input("the image is {}x{}, and {} takes {}x{}; {} to stretch it", image.width(), image.height(),
               resizing.taker, width, height, resizing.advice);
  }
  return to_tensor(image, input.color);
}

}  // namespace milrun::tasks
