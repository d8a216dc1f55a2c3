#pragma once

#include "cli/grammar.h"

namespace milrun::cli {

void add_transcribe(CLI::App& app);

}  // namespace milrun::cli
