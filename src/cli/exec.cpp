// milrun exec: runs a command in whose Pythons coremltools predicts through milrun.
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <filesystem>

#include "cli/commands.h"
#include "core/error.h"
#include "tasks/kinds.h"

namespace milrun::cli {
namespace {

namespace fs = std::filesystem;

struct ExecArguments {
  Strings command;
  // An option that is not given is left to the environment.
  std::string precision;
  std::string device;
  Options options;
  std::string max_memory;
};

/// The folder of the sitecustomize.py that does the patching.
fs::path hook_folder() {
  const fs::path own_folder = fs::read_symlink("/proc/self/exe").parent_path();
  // In an installed package, and in a build folder.
  for (const fs::path& folder : {own_folder.parent_path() / "site", own_folder / "python/_milrun/site"}) {
    if (!fs::exists(folder / "sitecustomize.py")) continue;
    if (folder.string().find(':') != std::string::npos) {
      fail_environment("{} has a colon in its path, so it cannot go on PYTHONPATH", folder.string());
    }
    return folder;
  }
  fail_environment("this milrun was built without its Python package; install that with pip, and use its command");
}

void exec(ExecArguments arguments) {
  if (arguments.command.empty()) throw UsageError("'-- COMMAND' is required");
  std::string python_path = hook_folder().string();
  if (const char* rest = std::getenv("PYTHONPATH"); rest != nullptr && *rest != '\0')
    python_path += fmt::format(":{}", rest);
  setenv("PYTHONPATH", python_path.c_str(), 1);
  if (!arguments.precision.empty()) setenv("MILRUN_PRECISION", arguments.precision.c_str(), 1);
  if (!arguments.device.empty()) setenv("MILRUN_DEVICE", arguments.device.c_str(), 1);
  if (arguments.options.threads != 0) setenv("MILRUN_THREADS", std::to_string(arguments.options.threads).c_str(), 1);
  if (!arguments.max_memory.empty()) setenv("MILRUN_MAX_MEMORY", arguments.max_memory.c_str(), 1);

  std::vector<char*> words(arguments.command.size() + 1);
  for (size_t i = 0; i < arguments.command.size(); ++i) words[i] = arguments.command[i].data();
  std::signal(SIGXFSZ, SIG_DFL);  // main ignores it, and the command would inherit that.
  execvp(words[0], words.data());
  fail_environment("cannot run '{}': {}", arguments.command[0], std::strerror(errno));
}

}  // namespace

Command exec_command(Strings words) {
  const auto arguments = std::make_shared<ExecArguments>(ExecArguments{.command = std::move(words)});
  Option precision = tasks::precision_option(arguments->options);
  precision.binding = &arguments->precision;
  precision.help = "fp16 (the default), auto, fp32 or int8";
  // The device and the size are checked as in other commands, and also kept as they were written.
  const OptionList options = tasks::merged(
      {precision, tasks::device_option(arguments->options), tasks::threads_option(arguments->options),
       max_memory_option()},
      {Option("device", &arguments->device, "", ""), Option("max-memory", &arguments->max_memory, "", "")});
  return {"exec", "Run a command in which coremltools predicts through milrun", options,
          [arguments](const Job&) { exec(*arguments); },
          "The command and its arguments follow '--', as in: milrun exec -- python convert.py"};
}

}  // namespace milrun::cli
