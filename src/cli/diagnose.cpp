// milrun check and milrun compare, and the reading of their input sets and saved tensors.
#include <algorithm>
#include <cmath>
#include <cstring>
#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "cli/call_setup.h"
#include "cli/outputs/job.h"
#include "cli/outputs/marks.h"
#include "cli/outputs/print.h"
#include "cli/state_file.h"
#include "cli/time_limit.h"
#include "core/ascii.h"
#include "core/mapped_file.h"
#include "core/place.h"
#include "diagnose/check.h"
#include "diagnose/compare.h"
#include "formats/npy.h"
#include "tasks/kinds.h"

namespace milrun::cli {
namespace {

namespace fs = std::filesystem;

/// Those that are not hidden, with "2" before "10". None if `folder` is no folder.
std::vector<fs::path> entries_of(const fs::path& folder) {
  std::vector<fs::path> entries;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end; entry.increment(error)) {
    if (!entry->path().filename().string().starts_with('.')) entries.push_back(entry->path());
  }
  std::ranges::sort(entries, [](const fs::path& a, const fs::path& b) { return strverscmp(a.c_str(), b.c_str()) < 0; });
  return entries;
}

bool is_npy(const fs::path& path) { return path.extension() == ".npy"; }

bool is_set(const fs::path& path) {
  return path.extension() == ".npz" || std::ranges::any_of(entries_of(path), is_npy);
}

/// The sets in a folder of sets, or else the argument itself.
std::vector<std::string> expand(const std::string& argument) {
  std::vector<fs::path> sets = is_set(argument) ? std::vector<fs::path>() : entries_of(argument);
  std::erase_if(sets, [](const fs::path& path) { return !is_set(path); });
  if (sets.empty()) return {argument};
  return {sets.begin(), sets.end()};
}

struct Given {
  std::string argument;
  Tensor tensor;
};

/// An input that is given several times makes as many sets, and one that is given once is in all of them. A folder of
/// folders or .npz files stands for those, in the natural order of their names.
std::vector<diagnose::InputSet> gather_input_sets(const Model& model, const CallArguments& arguments) {
  std::map<std::string, std::vector<Given>> columns;
  size_t count = 1;
  for (const std::string& written : arguments.inputs) {
    for (const std::string& argument : expand(written)) {
      for (const auto& [name, tensor] : read_input(model, arguments, argument)) {
        columns[name].push_back({argument, tensor});
        count = std::max(count, columns[name].size());
      }
    }
  }
  std::vector<diagnose::InputSet> sets(count);
  CallArguments of_set = arguments;
  for (size_t i = 0; i < count; ++i) {
    for (const auto& [name, column] : columns) {
      if (column.size() != 1 && column.size() != count)
        fail_input("input '{}' is given {} times, and there are {} input sets; give it once, or for each", name,
                   column.size(), count);
      sets[i].tensors.set(name, column[i % column.size()].tensor);
      if (column.size() > 1 && sets[i].name.empty()) sets[i].name = column[i].argument;
    }
    of_set.options.seed = arguments.options.seed + i;
    sets[i].tensors = complete_inputs(model, of_set, std::move(sets[i].tensors));
  }
  return sets;
}

/// Whether the path is a .npy or .npz file, or a folder of them, or a folder of such sets.
bool is_saved_tensors(const std::string& path) {
  const std::vector<fs::path> entries = entries_of(path);
  const auto is_of_model = [](const fs::path& entry) {
    return entry.filename() == "model.mil" || entry.filename() == "Manifest.json";
  };
  if (std::ranges::any_of(entries, is_of_model)) return false;
  return is_npy(path) || is_set(path) || std::ranges::any_of(entries, is_set);
}

/// One map for each set at such a path. A classifier's label, which is no tensor, is left out.
std::vector<TensorMap> read_saved_tensors(const std::string& path, const FunctionInfo& function) {
  std::vector<TensorMap> sets;
  for (const fs::path set : expand(path)) {
    TensorMap& tensors = sets.emplace_back();
    if (set.extension() == ".npz") tensors = formats::read_npz(set).arrays;
    for (const fs::path& file : is_npy(set) ? std::vector{set} : entries_of(set)) {
      if (!is_npy(file) || (function.classes && file.stem() == function.classes->label_output)) continue;
      const SharedBytes bytes = map_file(file);
      at_place(file.string(), [&] { tensors.set(file.stem().string(), formats::parse_npy(bytes.text())); });
    }
  }
  return sets;
}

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

/// Throws if the page would replace a file that the command reads. A page named .html may go anywhere.
void protect_sources(const CheckArguments& arguments) {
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
  if (std::isnan(arguments.min_snr_db)) throw UsageError("--min-snr must be a number");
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

constexpr std::string_view kSeveralCalls =
    "For several calls, give an input several times, or give a folder of folders or .npz files.";

/// The options of `run`, without those that choose how to compute: both commands run op by op.
OptionList op_by_op_options(CallArguments& arguments) {
  arguments.options.optimize = false;
  OptionList options = call_options(arguments);
  std::erase_if(options, [](const Option& option) {
    return option.name == "precision" || option.name == "device" || option.name == "no-optimize";
  });
  return options;
}

}  // namespace

Command check_command() {
  const auto arguments = std::make_shared<CheckArguments>();
  const OptionList options = {
      json_option(arguments->json),
      Option("html", &arguments->html_file, "FILE", "Also write the report as a page with a plot",
             {.syntax = Syntax::kPath, .changes_results = false}),
      Option("overwrite", &arguments->overwrite, "", "Replace a page that this same job did not write",
             {.changes_results = false}),
      state_option(*arguments, "Start from this state; it is not changed"),
      Option("min-snr", &arguments->min_snr_db, "DB", "A less accurate output is a fault (default: 10)")};
  return {"check", "Find where fp16 breaks a model; exit with 3 if it does", op_by_op_options(*arguments) + options,
          [arguments](const Job& job) { check(*arguments, with_source(job, *arguments)); }, kSeveralCalls};
}

Command compare_command() {
  const auto arguments = std::make_shared<CompareArguments>();
  Option precision = tasks::precision_option(arguments->options);
  precision.help = "fp32 (the default) or fp16";
  precision.rules.choices = {"fp32", "fp16"};
  OptionList options =
      op_by_op_options(*arguments) +
      OptionList{json_option(arguments->json),
                 model_argument(arguments->tested, "What to measure against it, in the same forms", "OTHER"), precision,
                 tasks::device_option(arguments->options)};
  options.front().help = "The reference: a model, or a .npz or a folder of .npy files";
  return {"compare", "Compare two models, or a model and saved tensors", options,
          [arguments](const Job&) { compare(*arguments); }, kSeveralCalls};
}

}  // namespace milrun::cli
