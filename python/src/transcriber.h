#pragma once

#include "text.h"

namespace milrun::python {

void define_transcriber(nb::module_& module);

}  // namespace milrun::python
