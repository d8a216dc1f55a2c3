// Parses the command line, runs the command that it names, and chooses the exit status. The commands describe their
// options as data, so this is the only file that includes CLI11, which is slow to compile.
#include <CLI/CLI.hpp>
#include <csignal>

#include "cli/commands.h"
#include "cli/outputs/print.h"
#include "core/ascii.h"
#include "core/error.h"
#include "core/memory.h"
#include "tasks/hub/session.h"

namespace milrun::cli {
namespace {

CLI::Option* add_list(CLI::App& app, const std::string& names, const Option& option) {
  const auto set = [&option](const Strings& words) {
    option.binding.set(option.rules.syntax == Syntax::kNames ? tasks::split_names(words) : words);
  };
  CLI::Option* added = app.add_option_function<Strings>(names, set, option.help);
  if (option.rules.is_required) return added;
  // CLI11 would take an item in brackets for a list, and split it at its commas. It does not do so while an option
  // still expects values.
  constexpr int kMoreThanAnyCommandLine = 1 << 24;
  if (option.is_positional()) added->take_all()->expected(kMoreThanAnyCommandLine, -1);
  return added->allow_extra_args(false);
}

CLI::Option* add_by_type(CLI::App& app, const Option& option) {
  std::string names = option.is_positional() ? option.name : "--" + option.name;
  if (option.rules.letter != 0) names = fmt::format("-{},{}", option.rules.letter, names);
  if (option.is<Strings>()) return add_list(app, names, option);
  if (option.is<bool>())
    return app.add_flag_callback(
        names, [&option] { option.binding.set(!option.name.starts_with("no-")); }, option.help);
  const auto parse = [&option, names](const Strings& words) {
    try {
      return option.parse(words[0]);
    } catch (const Error& error) {
      throw UsageError(fmt::format("{}: {}", names, error.what()));
    }
  };
  return app.add_option(names, parse, option.help, false);
}

void add_option(CLI::App& app, const Option& option) {
  const tasks::OptionRules& rules = option.rules;
  CLI::Option* added = add_by_type(app, option)->type_name(option.placeholder);
  if (rules.is_required) added->required();
  if (rules.syntax == Syntax::kNotEmpty || rules.syntax == Syntax::kPath || rules.syntax == Syntax::kNames)
    added->check([](const std::string& word) { return word.empty() ? "it is empty" : ""; });
  if (rules.syntax == Syntax::kChoices) added->delimiter(',');
  if (rules.syntax == Syntax::kSize) added->transform(CLI::AsSizeValue(false).description(""));
  if (const auto* range = std::get_if<tasks::IntegerRange>(&rules.range))
    added->check(CLI::Range(range->first, range->second).description(""));
  if (const auto* range = std::get_if<tasks::RealRange>(&rules.range))
    added->check(CLI::Range(range->first, range->second).description(""));
  if (!rules.choices.empty()) added->check(CLI::IsMember(rules.choices).description(""));
  if (!rules.needs.empty()) added->needs("--" + rules.needs);
  if (!rules.excludes.empty()) added->excludes("--" + rules.excludes);
  if (!rules.heading.empty()) added->group(std::string(rules.heading));
}

/// Puts "no-NAME" after each flag that has a `negative_help`.
void add_negative_flags(OptionList& options) {
  for (auto option = options.begin(); option != options.end(); ++option) {
    if (option->rules.negative_help.empty()) continue;
    const Option negative("no-" + option->name, option->binding, "", std::string(option->rules.negative_help),
                          {.excludes = option->name});
    option = options.insert(option + 1, negative);
  }
}

void add_command(CLI::App& app, Command& command) {
  CLI::App& parser = *app.add_subcommand(std::string(command.name), std::string(command.summary));
  add_negative_flags(command.options);
  for (const Option& option : command.options) add_option(parser, option);
  parser.footer(std::string(command.footer));
  parser.callback([&parser, &command] {
    std::vector<GivenOption> given;
    for (const Option& option : command.options)
      given.push_back({option, parser.get_option((option.is_positional() ? "" : "--") + option.name)->results()});
    command.run(job_of(command.name, given));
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
  Command commands[] = {run_command(),        predict_command(), inspect_command(),
                        bench_command(),      check_command(),   compare_command(),
                        serve_command(),      convert_command(), exec_command(take_command(argc, argv)),
                        transcribe_command(), vad_command(),     classify_command(),
                        detect_command(),     embed_command(),   phonemize_command(),
                        generate_command(),   devices_command()};
  CLI::App app("Runs Core ML models on Linux.", "milrun");
  app.set_version_flag("--version", fmt::format("milrun {}", version()));
  app.require_subcommand(0, 1);
  for (Command& command : commands) add_command(app, command);
  const auto refuse = [&](const std::exception& error) {
    const std::vector<CLI::App*> chosen = app.get_subcommands();
    print_message("error", fmt::format("{}; see 'milrun {}--help'", error.what(),
                                       chosen.empty() ? "" : chosen[0]->get_name() + " "));
    return kBadUsage;
  };
  try {
    app.parse(argc, argv);
  } catch (const ExitWith& exit) {
    return exit.status;
  } catch (const CLI::Success& request) {
    app.exit(request);
    return kDone;
  } catch (const CLI::ParseError& error) {
    return refuse(error);
  } catch (const UsageError& error) {
    return refuse(error);
  }
  if (!app.get_subcommands().empty()) return kDone;
  std::fputs(app.help().c_str(), stderr);
  return kBadUsage;
}

}  // namespace
}  // namespace milrun::cli

int main(int argc, char** argv) {
  using namespace milrun::cli;
  // Without the signal, a limit on file sizes makes the write fail, and the unfinished files are then removed.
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
