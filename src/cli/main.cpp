// The command line's grammar and exit statuses.

#include <cmath>
#include <csignal>
#include <cstdlib>

#include "cli/commands.h"
#include "cli/convert.h"
#include "cli/diagnose.h"
#include "cli/generate.h"
#include "cli/grammar.h"
#include "cli/job.h"
#include "cli/print.h"
#include "cli/serve.h"
#include "cli/text_commands.h"
#include "cli/transcribe.h"
#include "cli/vad.h"
#include "core/error.h"
#include "core/memory.h"
#include "tasks/hub/session.h"

namespace milrun::cli {
namespace {

void add_run(CLI::App& app, RunArguments& arguments) {
  CLI::App& command = *app.add_subcommand("run", "Run a model once");
  add_call_options(command, arguments);
  not_empty(command.add_option("-o,--output", arguments.output_folder, "Write NAME.npy for each output, not a summary"))
      ->type_name("DIR");
  command.add_flag("--overwrite", arguments.overwrite, "Replace files there that this same job did not write");
  not_empty(command.add_option("--state", arguments.state_file, "Keep the state here; it starts as zeros if absent"))
      ->type_name("FILE.npz");
  not_empty(command.add_option("--tap", arguments.options.taps, "Also give this inner tensor, or all that match: 'a*'"))
      ->allow_extra_args(false)
      ->type_name("NAME");
  command.callback([&] {
    if (!arguments.shapes.empty() && !arguments.random_inputs && !arguments.resize) {
      throw CLI::ValidationError("--shape needs --random-inputs or --resize");
    }
    run(arguments, job_of(command, arguments));
  });
}

void add_inspect(CLI::App& app, InspectArguments& arguments) {
  CLI::App& command = *app.add_subcommand("inspect", "Describe a model; this needs no weights");
  add_model(command, arguments.model, arguments.function);
  command.add_flag("--json", arguments.json, "Print JSON");
  command.callback([&] { inspect(arguments); });
}

void add_bench(CLI::App& app, BenchArguments& arguments) {
  CLI::App& command = *app.add_subcommand("bench", "Time a model, on random inputs where none are given");
  add_call_options(command, arguments);
  not_empty(command.add_option("--state", arguments.state_file, "Start each call from this state; it is not changed"))
      ->type_name("FILE.npz");
  CLI::Option* seconds = command.add_option("--seconds", arguments.seconds, "How long to keep calling (default: 2)");
  seconds->type_name("S");
  command.add_flag("--profile", arguments.profile, "Also give the time, GFLOP/s and GB/s of each step");
  command.add_option("--runs", arguments.runs, "Time exactly this many calls")
      ->check(CLI::Range(1, INT32_MAX).description(""))
      ->excludes(seconds)
      ->type_name("N");
  command.add_flag("--json", arguments.json, "Print JSON");
  command.callback([&] {
    if (!(arguments.seconds > 0) || std::isinf(arguments.seconds))
      throw CLI::ValidationError("--seconds must be above 0");
    arguments.random_inputs = true;
    bench(arguments);
  });
}

void add_exec(CLI::App& app, ExecArguments& arguments) {
  CLI::App& command = *app.add_subcommand("exec", "Run a command in which coremltools predicts through milrun");
  add_resource_options(command, [&](const std::string& name) { arguments.precision = name; }, arguments.threads);
  command.get_option("--precision")->description("fp16 (the default), auto, fp32 or int8");
  command.get_option("--max-memory")->each([](const std::string& size) {
    setenv("MILRUN_MAX_MEMORY", size.c_str(), 1);
  });
  command.footer("The command and its arguments follow '--', as in: milrun exec -- python convert.py");
  command.callback([&] {
    if (arguments.command.empty()) throw CLI::ValidationError("'-- COMMAND' is required");
    exec(arguments);
  });
}

/// Takes the words after "exec ... --" off the command line: CLI11 would split those that look like lists.
std::vector<std::string> take_command(int& argc, char** argv) {
  if (argc < 2 || argv[1] != std::string_view("exec")) return {};
  char** const end = argv + argc;
  char** const separator = std::find(argv, end, std::string_view("--"));
  argc = static_cast<int>(separator - argv);
  return {std::min(separator + 1, end), end};
}

ExitStatus dispatch(int argc, char** argv) {
  CLI::App app("Runs Core ML models on Linux.", "milrun");
  app.set_version_flag("--version", fmt::format("milrun {}", version()));
  app.require_subcommand(0, 1);
  RunArguments run_arguments;
  InspectArguments inspect_arguments;
  BenchArguments bench_arguments;
  ExecArguments exec_arguments{.command = take_command(argc, argv)};
  add_run(app, run_arguments);
  add_inspect(app, inspect_arguments);
  add_bench(app, bench_arguments);
  add_check(app);
  add_compare(app);
  add_serve(app);
  add_convert(app);
  add_exec(app, exec_arguments);
  add_transcribe(app);
  add_vad(app);
  add_classify(app);
  add_embed(app);
  add_phonemize(app);
  add_generate(app);
  try {
    app.parse(argc, argv);
  } catch (const ExitWith& exit) {
    return exit.status;
  } catch (const CLI::Success& request) {
    app.exit(request);
    return kDone;
  } catch (const CLI::ParseError& error) {
    const std::vector<CLI::App*> chosen = app.get_subcommands();
    print_message("error", fmt::format("{}; see 'milrun {}--help'", error.what(),
                                       chosen.empty() ? "" : chosen[0]->get_name() + " "));
    return kBadUsage;
  }
  if (!app.get_subcommands().empty()) return kDone;
  std::fputs(app.help().c_str(), stderr);
  return kBadUsage;
}

}  // namespace
}  // namespace milrun::cli

int main(int argc, char** argv) {
  using namespace milrun::cli;
  // A limit on file sizes then fails the write, and the unfinished files are removed.
  std::signal(SIGXFSZ, SIG_IGN);
  milrun::spare_address_space();
  try {
    const milrun::tasks::HubSession hub;
    const ExitStatus status = dispatch(argc, argv);
    finish_printing();
    return status;
  } catch (const std::bad_alloc&) {
    print_message("error", milrun::out_of_memory_message());
  } catch (const std::exception& error) {
    print_message("error", error.what());
  }
  return kFailed;
}
