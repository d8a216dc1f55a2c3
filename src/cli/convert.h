#pragma once

#include "cli/grammar.h"

namespace milrun::cli {

void add_convert(CLI::App& app);

}  // namespace milrun::cli
