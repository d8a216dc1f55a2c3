#pragma once

#include "text.h"

namespace milrun::python {

void define_diagnose(nb::module_& module);

}  // namespace milrun::python
