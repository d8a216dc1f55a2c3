// milrun check and milrun compare.
#include "cli/commands.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <filesystem>
#include <memory>

#include "cli/diagnose/array_files.h"
#include "cli/diagnose/label_files.h"
#include "cli/outputs/marks.h"
#include "cli/outputs/print.h"
#include "cli/state_file.h"
#include "cli/time_limit.h"
#include "core/ascii.h"
#include "diagnose/check.h"
#include "tasks/common/output_names.h"
#include "tasks/kinds.h"
#include "tasks/vision/detector.h"

namespace milrun::cli {
namespace {

struct ReportArguments : DataSetArguments {
  bool json = false;
  std::string html_file;
  bool overwrite = false;
};

struct CheckArguments : ReportArguments {
  double min_snr_db = diagnose::CheckOptions().min_snr_db;
};

struct CompareArguments : ReportArguments {
  Strings candidates;
  std::string labels_file;
  bool uses_labels = true;
  diagnose::CompareOptions compare;
};

/// Throws if the page would replace a file that the command reads. A page named .html may go
/// anywhere.
void protect_sources(const ReportArguments& arguments, Strings sources) {
  namespace fs = std::filesystem;
  std::error_code error;
  const fs::path page = fs::canonical(arguments.html_file, error);
  const std::string extension = lower_case(page.extension().string());
  if (error || extension == ".html" || extension == ".htm") return;
  for (const std::string& input : arguments.inputs) sources.push_back(path_of_input(input));
  for (const std::string& source : sources) {
    for (fs::path place = page; place.has_relative_path(); place = place.parent_path()) {
      if (fs::equivalent(place, source, error))
        fail_input("--html {} would replace a file that the command reads; name another", arguments.html_file);
    }
  }
}

/// Each part of the work gets a bar of its own, since the time left is judged by the bar's pace.
diagnose::Progress progress_bars() {
  struct Shown {
    std::optional<tasks::ProgressBar> bar;
    std::string label;
  };
  return [shown = std::make_shared<Shown>()](double fraction, const std::string& label) {
    if (std::exchange(shown->label, label) != label) shown->bar.emplace();
    shown->bar->show(fraction, label);
  };
}

template <class Result>
void print_report(const Result& result, const ReportArguments& arguments, const Job& job) {
  lift_time_limit();
  StagedFiles files;
  if (arguments.json) {
    print_json(to_json(result));
  } else {
    for (const std::string& line : to_lines(result)) print_line(line);
  }
  if (!arguments.html_file.empty()) {
    JobOutputs(job, arguments.overwrite).stage(files, arguments.html_file, [&](StagedFiles::Sink write) {
      write(to_html(result));
    });
  }
  finish_printing();
  files.commit();
}

void check(CheckArguments& arguments, const Job& job) {
  if (std::isnan(arguments.min_snr_db)) throw UsageError("--min-snr must be a number");
  arguments.model = model_path(arguments);
  protect_sources(arguments, {arguments.model, arguments.state_file});
  const Model model = open_model(arguments);
  const DataSet data = gather_data_set(model, arguments, {arguments.model});
  diagnose::CheckOptions options{.min_snr_db = arguments.min_snr_db, .progress = progress_bars()};
  if (const StateFile file(model, arguments); file.exists()) {
    State state = model.make_state();
    file.restore(state);
    for (const std::string& name : state.names()) options.state.set(name, state.read(name));
  } else if (!arguments.state_file.empty() && !model.function().states.empty()) {
    fail_environment("there is no state file {}; 'milrun run --state' makes one", arguments.state_file);
  }
  const diagnose::Report report = diagnose::Checker(arguments.model, arguments.options).check(data.samples, options);
  options.progress = nullptr;
  print_report(report, arguments, job);
  if (report.count(diagnose::Severity::kFault) > 0) throw ExitWith{kFoundFault};
}

void choose_labels(const CompareArguments& arguments, const DataSet& data, diagnose::CompareOptions& options) {
  if (!arguments.uses_labels) return;
  options.labels = arguments.labels_file.empty() ? data.labels : read_labels(arguments.labels_file, arguments, data);
  if (!data.has_photos || !options.class_names.empty() ||
      std::ranges::all_of(options.labels.values, &std::string::empty))
    return;
  options.class_names = tasks::PhotoModel({arguments.model, arguments.options}).class_names();
}

void compare(CompareArguments& arguments, Job job) {
  diagnose::CompareOptions& options = arguments.compare;
  if (std::isnan(options.min_snr_db.value_or(0))) throw UsageError("--min-snr must be a number");
  Strings names = {arguments.model};
  names.insert(names.end(), arguments.candidates.begin(), arguments.candidates.end());
  std::vector<diagnose::Side> sides;
  Strings sources = {arguments.labels_file};
  for (const std::string& name : names) {
    const bool is_saved = is_saved_tensors(name);
    if (is_saved && !sides.empty() && sides[0].path.empty())
      fail_input("{} and {} are both saved tensors; one must be a model", sides[0].name, name);
    arguments.model = name;
    sides.push_back({name, is_saved ? "" : model_path(arguments).string()});
    sources.push_back(is_saved ? name : sides.back().path);
    if (sides.size() > 1) job.source.name = joint_name({job.source.name, absolute_path(sources.back())});
  }
  protect_sources(arguments, sources);

  arguments.model = sides[sides[0].path.empty() ? 1 : 0].path;
  const Model model = open_model(arguments);
  Strings paths;
  for (const diagnose::Side& side : sides) paths.push_back(side.path.empty() ? arguments.model : side.path);
  const DataSet data = gather_data_set(model, arguments, paths);
  for (diagnose::Side& side : sides) {
    if (side.path.empty()) side = saved_side(side.name, model.function(), data.samples.count);
  }
  choose_labels(arguments, data, options);
  options.model = arguments.options;
  options.holds_scores = tasks::is_named_as_scores;
  options.read_boxes = tasks::Detector::box_reader({arguments.model, arguments.options}, options.class_names);
  options.progress = progress_bars();
  const diagnose::Comparison comparison = diagnose::compare(sides, data.samples, options);
  options.progress = nullptr;
  print_report(comparison, arguments, job);
  if (comparison.count_failed() > 0) throw ExitWith{kFoundFault};
}

constexpr std::string_view kSeveralCalls =
    "For several calls, give -i a folder or a list of photos, arrays that are stacked along a first axis, a folder of "
    "folders or .npz files, or an input several times.";

/// The options of `run`, without those that choose how to compute, and those for the report.
OptionList report_options(ReportArguments& arguments) {
  arguments.options.optimize = false;
  OptionList options = call_options(arguments);
  std::erase_if(options, [](const Option& option) {
    return option.name == "precision" || option.name == "device" || option.name == "no-optimize";
  });
  return options +
         OptionList{json_option(arguments.json),
                    Option("html", &arguments.html_file, "FILE", "Also write the report as a page with a plot",
                           {.syntax = Syntax::kPath, .changes_results = false}),
                    Option("overwrite", &arguments.overwrite, "", "Replace a page that this same job did not write",
                           {.changes_results = false})};
}

Option precision_of_side(std::string_view name, std::optional<Precision>& precision, std::string help) {
  const auto set = [&precision](const std::string& word) { precision = parse_precision(word); };
  return Option(name, setter<std::string>(set), "MODE", std::move(help), {.choices = {"auto", "fp32", "int8", "fp16"}});
}

/// Reads "0.99" or "99%".
Option min_agreement_option(std::optional<double>& least) {
  const auto set = [&least](const std::string& word) {
    const bool is_percent = word.ends_with('%');
    const char* end = word.data() + word.size() - (is_percent ? 1 : 0);
    double number = -1;
    const bool is_number = std::from_chars(word.data(), end, number).ptr == end;
    least = is_percent ? number / 100 : number;
    if (!is_number || !(least >= 0 && least <= 1)) fail_input("expected a share such as 0.99 or 99%, not '{}'", word);
  };
  return {"min-agreement", setter<std::string>(set), "SHARE", "Exit with 3 if top-1 agrees less, such as 0.99 or 99%"};
}

}  // namespace

Command check_command() {
  const auto arguments = std::make_shared<CheckArguments>();
  const OptionList options = {
      state_option(*arguments, "Start from this state; it is not changed"),
      Option("min-snr", &arguments->min_snr_db, "DB", "A less accurate output is a fault (default: 10)")};
  return {"check", "Find where fp16 breaks a model; exit with 3 if it does",
          report_options(*arguments) + options + data_set_options(*arguments),
          [arguments](const Job& job) { check(*arguments, with_source(job, *arguments)); }, kSeveralCalls};
}

Command compare_command() {
  const auto arguments = std::make_shared<CompareArguments>();
  diagnose::CompareOptions& own = arguments->compare;
  OptionList options =
      report_options(*arguments) + data_set_options(*arguments) +
      OptionList{
          Option("CANDIDATE", &arguments->candidates, "", "What to measure against it, in the same forms",
                 {.syntax = Syntax::kPath, .is_required = true}),
          precision_of_side("precision", own.precision,
                            "auto, fp32, int8 or fp16 (default: fp32, and auto for the times)"),
          precision_of_side("reference-precision", own.reference_precision,
                            "Default: fp32, or fp16 if another model runs in that"),
          tasks::device_option(arguments->options),
          Option("min-snr", &own.min_snr_db, "DB", "Exit with 3 if an output is less accurate"),
          min_agreement_option(own.min_agreement),
          Option("labels", &arguments->labels_file, "FILE", "Each sample's class, as .npy, lines or a table",
                 {.syntax = Syntax::kPath}),
          Option("no-labels", &arguments->uses_labels, "", "Do not take folders or a list's column as labels",
                 {.excludes = "labels"}),
          Option("label-column", &arguments->label_column, "NAME", "Default: label, class, target or the like"),
          Option("classes", &own.class_names, "A,B,...", "The model's classes in order", {.syntax = Syntax::kNames}),
          Option("layer-samples", &own.layer_samples, "N", "Study the layers on this many samples (default: 8)",
                 {.range = IntegerRange(0, INT32_MAX)})};
  add_classes_file_option(options);
  options.front().help = "The reference: a model, or a .npz or a folder of .npy files";
  return {"compare", "Measure models against a reference, and choose a compression", options,
          [arguments](const Job& job) { compare(*arguments, with_source(job, *arguments)); }, kSeveralCalls};
}

}  // namespace milrun::cli
