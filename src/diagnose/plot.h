#pragma once

#include <string>
#include <string_view>

#include "diagnose/report.h"

namespace milrun::diagnose {

/// Text that is safe inside an HTML element or a quoted attribute.
std::string escape_html(std::string_view text);

/// An SVG element with the range and the accuracy of each tensor along the program. The page gives it its styles.
std::string plot(const Report& report);

}  // namespace milrun::diagnose
