#pragma once

#include "milrun/info.h"
#include "text.h"

namespace milrun::python {

/// An instance of the dataclass milrun.ModelInfo.
nb::object to_python(const ModelInfo& info);

}  // namespace milrun::python
