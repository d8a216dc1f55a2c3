// milrun exec: runs a command in whose Pythons coremltools predicts through milrun.
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <filesystem>

#include "cli/commands.h"
#include "core/error.h"

namespace milrun::cli {
namespace {

namespace fs = std::filesystem;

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

}  // namespace

void exec(ExecArguments arguments) {
  std::string python_path = hook_folder().string();
  if (const char* rest = std::getenv("PYTHONPATH"); rest != nullptr && *rest != '\0')
    python_path += fmt::format(":{}", rest);
  setenv("PYTHONPATH", python_path.c_str(), 1);
  if (!arguments.precision.empty()) setenv("MILRUN_PRECISION", arguments.precision.c_str(), 1);
  if (arguments.threads != 0) setenv("MILRUN_THREADS", std::to_string(arguments.threads).c_str(), 1);

  std::vector<char*> words(arguments.command.size() + 1);
  for (size_t i = 0; i < arguments.command.size(); ++i) words[i] = arguments.command[i].data();
  std::signal(SIGXFSZ, SIG_DFL);  // main ignores it, and the command would inherit that.
  execvp(words[0], words.data());
  fail_environment("cannot run '{}': {}", arguments.command[0], std::strerror(errno));
}

}  // namespace milrun::cli
