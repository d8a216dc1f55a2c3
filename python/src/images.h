#pragma once

#include "text.h"

namespace milrun::python {

void define_images(nb::module_& module);

}  // namespace milrun::python
