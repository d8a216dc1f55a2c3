#pragma once

#include "cli/grammar.h"

namespace milrun::cli {

void add_generate(CLI::App& app);

}  // namespace milrun::cli
