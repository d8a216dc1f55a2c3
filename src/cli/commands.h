// The commands. Each is a list of options and a function to run; main.cpp parses the command line for them.
#pragma once

#include <cstdint>
#include <functional>
#include <stdexcept>
#include <string>
#include <string_view>

#include "cli/outputs/job.h"
#include "milrun/model.h"
#include "tasks/option.h"

namespace milrun::tasks {
struct Task;
}

namespace milrun::cli {

using tasks::IntegerRange;
using tasks::Option;
using tasks::OptionList;
using tasks::setter;
using tasks::Strings;
using tasks::Syntax;

enum ExitStatus : std::uint8_t { kDone, kFailed, kBadUsage, kFoundFault };

/// Thrown by a command that has said all it has to, and must not end with kDone.
struct ExitWith {
  ExitStatus status;
};

/// The command line is wrong. It ends the command with kBadUsage, while any other exception ends it with kFailed.
struct UsageError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

struct Command {
  std::string_view name;
  std::string_view summary;
  /// A job's mark holds a digest of the options in this order, so moving one keeps unfinished batches from resuming.
  OptionList options;
  /// It owns the fields that the options are bound to.
  std::function<void(const Job&)> run;
  std::string_view footer;
};

Command run_command();
Command predict_command();
Command inspect_command();
Command bench_command();
Command check_command();
Command compare_command();
Command serve_command();
Command convert_command();
/// `words` are the program to run and its arguments.
Command exec_command(Strings words);
Command transcribe_command();
Command vad_command();
Command classify_command();
Command detect_command();
Command embed_command();
Command phonemize_command();
Command generate_command();
Command devices_command();

// Options that several commands share.

Option model_argument(
    std::string& model,
    std::string help = "A .mlmodelc, .mlpackage, .mlmodel, .mil or zip, or hf:OWNER/REPO[/FOLDER][@REVISION]",
    std::string_view name = "MODEL");
Option json_option(bool& json);
/// Puts --resize after --scaling, for whose "stretch" it stands.
OptionList with_resize_option(OptionList options);
Option max_memory_option();
/// --precision, --device, --threads, --max-memory and --no-optimize.
OptionList runtime_options(Options& options);
/// The task's own `open_options`, then --max-memory and --no-optimize.
OptionList opening_options(tasks::Task& task);
/// Puts --classes-file, which has one name on each line, after the option --classes.
void add_classes_file_option(OptionList& options);
/// The names in that file are a part of the job, as they would be on the command line.
Job with_classes_file(Job job, const Strings& classes);

/// Turns the Error that `check` throws into a UsageError.
void check_usage(const std::function<void()>& check);

}  // namespace milrun::cli
