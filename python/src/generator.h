#pragma once

#include "text.h"

namespace milrun::python {

void define_generator(nb::module_& module);

}  // namespace milrun::python
