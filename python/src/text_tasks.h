#pragma once

#include "text.h"

namespace milrun::python {

void define_text_tasks(nb::module_& module);

}  // namespace milrun::python
