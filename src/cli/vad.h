#pragma once

#include "cli/grammar.h"

namespace milrun::cli {

void add_vad(CLI::App& app);

}  // namespace milrun::cli
