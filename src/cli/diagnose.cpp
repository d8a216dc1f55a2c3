// milrun check and milrun compare
#include "cli/diagnose.h"

#include <cmath>
#include <memory>

#include "cli/call_setup.h"
#include "cli/input_sets.h"
#include "cli/job.h"
#include "cli/job_outputs.h"
#include "cli/print.h"
#include "cli/state_file.h"
#include "cli/time_limit.h"
#include "core/ascii.h"
#include "diagnose/check.h"
#include "diagnose/compare.h"

namespace milrun::cli {
namespace {

struct CheckArguments : CallArguments {
  double min_snr_db = diagnose::CheckOptions().min_snr_db;
  bool json = false;
  std::string html_file;
  bool overwrite = false;
};

struct CompareArguments : CallArguments {
  std::string tested;
  bool json = false;
};

template <class Result>
void print(const Result& result, bool as_json) {
  if (as_json) return print_json(to_json(result));
  for (const std::string& line : to_lines(result)) print_line(line);
}

/// Throws if the page would replace a file that the command reads. It may go beside them.
void protect_sources(const CheckArguments& arguments) {
  namespace fs = std::filesystem;
  std::error_code error;
  const fs::path page = fs::canonical(arguments.html_file, error);
  const std::string extension = lower_case(page.extension().string());
  if (error || extension == ".html" || extension == ".htm") return;
  std::vector<std::string> sources = {arguments.model, arguments.state_file};
  for (const std::string& input : arguments.inputs) sources.push_back(path_of_input(input));
  for (const std::string& source : sources) {
    for (fs::path place = page; place.has_relative_path(); place = place.parent_path()) {
      if (fs::equivalent(place, source, error))
        fail_input("--html {} would replace a file that the command reads; name another", arguments.html_file);
    }
  }
}

void check(CheckArguments& arguments, const Job& job) {
  arguments.model = model_path(arguments);
  protect_sources(arguments);
  const Model model = open_model(arguments);
  const std::vector<diagnose::InputSet> input_sets = gather_input_sets(model, arguments);
  diagnose::CheckOptions options{.min_snr_db = arguments.min_snr_db};
  if (const StateFile file(model, arguments); file.exists()) {
    State state = model.make_state();
    file.restore(state);
    for (const std::string& name : state.names()) options.state.set(name, state.read(name));
  } else if (!arguments.state_file.empty() && !model.function().states.empty()) {
    fail_environment("there is no state file {}; 'milrun run --state' makes one", arguments.state_file);
  }
  const diagnose::Report report = diagnose::Checker(arguments.model, arguments.options).check(input_sets, options);
  lift_time_limit();

  StagedFiles files;
  print(report, arguments.json);
  if (!arguments.html_file.empty()) {
    JobOutputs(job, arguments.overwrite).stage(files, arguments.html_file, [&](StagedFiles::Sink write) {
      write(to_html(report));
    });
  }
  finish_printing();
  files.commit();
  if (report.count(diagnose::Severity::kFault) > 0) throw ExitWith{kFoundFault};
}

void compare(CompareArguments& arguments) {
  diagnose::Side sides[] = {{arguments.model}, {arguments.tested}};
  if (is_saved_tensors(sides[0].name) && is_saved_tensors(sides[1].name))
    fail_input("{} and {} are both saved tensors; one must be a model", sides[0].name, sides[1].name);
  for (diagnose::Side& side : sides) {
    if (is_saved_tensors(side.name)) continue;
    arguments.model = side.name;
    arguments.model = side.name = model_path(arguments);
  }
  const Model model = open_model(arguments);
  for (diagnose::Side& side : sides) {
    if (is_saved_tensors(side.name)) side.saved = read_saved_tensors(side.name, model.function());
  }
  const diagnose::Comparison comparison =
      diagnose::compare(sides[0], sides[1], gather_input_sets(model, arguments), arguments.options);
  lift_time_limit();
  print(comparison, arguments.json);
}

/// Those of `run`, less the ones that choose how to compute.
void add_options(CLI::App& command, CallArguments& arguments, bool& json) {
  add_call_options(command, arguments);
  for (const char* name : {"--precision", "--no-optimize"}) command.remove_option(command.get_option(name));
  arguments.options.optimize = false;
  command.add_flag("--json", json, "Print JSON");
  command.footer("For several calls, give an input several times, or give a folder of folders or .npz files.");
}

}  // namespace

void add_check(CLI::App& app) {
  const auto arguments = std::make_shared<CheckArguments>();
  CLI::App& command = *app.add_subcommand("check", "Find where fp16 breaks a model; exit with 3 if it does");
  add_options(command, *arguments, arguments->json);
  not_empty(command.add_option("--html", arguments->html_file, "Also write the report as a page with a plot"))
      ->type_name("FILE");
  command.add_flag("--overwrite", arguments->overwrite, "Replace a page that this same job did not write");
  not_empty(command.add_option("--state", arguments->state_file, "Start from this state; it is not changed"))
      ->type_name("FILE.npz");
  command.add_option("--min-snr", arguments->min_snr_db, "A less accurate output is a fault (default: 10)")
      ->type_name("DB");
  command.callback([&command, arguments] {
    if (std::isnan(arguments->min_snr_db)) throw CLI::ValidationError("--min-snr must be a number");
    check(*arguments, job_of(command, *arguments));
  });
}

void add_compare(CLI::App& app) {
  const auto arguments = std::make_shared<CompareArguments>();
  CLI::App& command = *app.add_subcommand("compare", "Compare two models, or a model and saved tensors");
  add_options(command, *arguments, arguments->json);
  command.get_option("MODEL")->description("The reference: a model, or a .npz or a folder of .npy files");
  not_empty(command.add_option("OTHER", arguments->tested, "What to measure against it, in the same forms"))
      ->required()
      ->type_name("");
  command
      .add_option_function<std::string>(
          "--precision", [arguments](const std::string& name) { arguments->options.precision = parse_precision(name); },
          "fp32 (the default) or fp16")
      ->check(CLI::IsMember({"fp32", "fp16"}).description(""))
      ->type_name("MODE");
  command.callback([arguments] { compare(*arguments); });
}

}  // namespace milrun::cli
