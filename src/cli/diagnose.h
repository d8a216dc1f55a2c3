#pragma once

#include "cli/grammar.h"

namespace milrun::cli {

void add_check(CLI::App& app);
void add_compare(CLI::App& app);

}  // namespace milrun::cli
