// milrun convert: from a compiled model to a package, and back.
#include "cli/convert.h"

#include <csignal>
#include <filesystem>
#include <memory>

#include "milrun/convert.h"
#include "milrun/error.h"
#include "tasks/hub/resolve.h"

namespace milrun::cli {
namespace {

struct ConvertArguments {
  std::string source;
  std::string destination;
  bool overwrite = false;
};

volatile std::sig_atomic_t stop_signal = 0;

/// A signal ends the command only once the unfinished folder is removed.
void convert_model(const ConvertArguments& arguments) {
  const std::filesystem::path source = tasks::resolve_model(arguments.source);
  for (const int number : {SIGINT, SIGTERM, SIGHUP}) {
    if (std::signal(number, [](int caught) { stop_signal = caught; }) == SIG_IGN) std::signal(number, SIG_IGN);
  }
  try {
    convert(source, arguments.destination, {arguments.overwrite, [] { return stop_signal != 0; }});
  } catch (const Error& error) {
    if (error.kind() != Error::Kind::kCancelled) throw;
  }
  if (stop_signal == 0) return;
  std::signal(stop_signal, SIG_DFL);
  std::raise(stop_signal);
}

}  // namespace

void add_convert(CLI::App& app) {
  const auto arguments = std::make_shared<ConvertArguments>();
  CLI::App& command = *app.add_subcommand("convert", "Write a model as a .mlpackage or a .mlmodelc");
  not_empty(command.add_option("MODEL", arguments->source, "The model, in any form"))->required()->type_name("");
  command.add_option("OUTPUT", arguments->destination, "The new folder: X.mlpackage or X.mlmodelc")
      ->required()
      ->type_name("")
      ->check([](const std::string& path) {
        const std::string name = path.substr(0, path.find_last_not_of('/') + 1);
        return name.ends_with(".mlpackage") || name.ends_with(".mlmodelc") ? ""
                                                                           : "it must end in .mlpackage or .mlmodelc";
      });
  command.add_flag("--overwrite", arguments->overwrite, "Replace the model that is at OUTPUT");
  command.callback([arguments] { convert_model(*arguments); });
}

}  // namespace milrun::cli
