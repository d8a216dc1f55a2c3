// Runs a Jinja template by walking its tree.
#pragma once

#include <string>

#include "tasks/jinja/syntax.h"
#include "tasks/jinja/value.h"

namespace milrun::tasks::jinja {

/// The template's output, with the dict `variables`. What it cannot do as Jinja would is an error, which starts with
/// the line.
std::string render(const Tree& tree, const Value& variables, Heap& heap);

}  // namespace milrun::tasks::jinja
