// The options and exit statuses that several commands share.
#pragma once

#include <CLI/CLI.hpp>

#include "cli/commands.h"

namespace milrun::cli {

enum ExitStatus : std::uint8_t { kDone, kFailed, kBadUsage, kFoundFault };

/// Thrown by a command that has said all it has to, and must not end with kDone.
struct ExitWith {
  ExitStatus status;
};

/// An empty path is most often a shell variable that was not set.
CLI::Option* not_empty(CLI::Option* option);

void add_model(CLI::App& command, std::string& model, std::string& function);
/// --precision, --threads and --max-memory.
void add_resource_options(CLI::App& command, const std::function<void(const std::string&)>& set_precision,
                          int& threads);
/// Those, and --no-optimize: what every command that runs a model takes.
void add_model_options(CLI::App& command, Options& options);
void add_call_options(CLI::App& command, CallArguments& arguments);

}  // namespace milrun::cli
