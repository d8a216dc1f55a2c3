#pragma once

#include "cli/grammar.h"

namespace milrun::cli {

void add_serve(CLI::App& app);

}  // namespace milrun::cli
