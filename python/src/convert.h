#pragma once

#include "text.h"

namespace milrun::python {

void define_convert(nb::module_& module);

}  // namespace milrun::python
