// The options that all batches take.
#include <fmt/core.h>

#include "cli/batch/batch.h"

namespace milrun::cli {
namespace {

using tasks::Option;
using tasks::OptionList;
using tasks::OptionRules;
using tasks::Syntax;

constexpr int kMaxJobs = 256;

/// These options choose the items and where their results go. They do not change the result for an item.
OptionRules of_batches(OptionRules rules = {}) {
  rules.heading = "Batches";
  rules.changes_results = false;
  return rules;
}

OptionList shared_options(BatchArguments& arguments, std::string_view output_placeholder, std::string output_help) {
  ListOptions& list = arguments.list;
  const auto set_output = [&arguments](const std::string& output) {
    arguments.output = output;
    if (output != "-") start_noting_model_files();
  };
  return {Option("input", &list.path, "LIST", "Take the items from plain lines, CSV, TSV or JSONL; '-' is stdin",
                 of_batches({.syntax = Syntax::kPath, .letter = 'i'})),
          Option("input-format", &list.format, "FORMAT", "lines, csv, tsv or jsonl (default: by the list's extension)",
                 of_batches({.choices = {"lines", "csv", "tsv", "jsonl"}})),
          Option("column", &list.columns, "NAME", "The list's column that holds the items, by name or number",
                 of_batches()),
          Option("no-header", &list.has_header, "", "The list's first row is an item", of_batches()),
          Option("encoding", &list.encoding, "NAME", "The list's encoding, such as windows-1252 (default: UTF-8)",
                 of_batches({.syntax = Syntax::kNotEmpty})),
          Option("output", tasks::setter<std::string>(set_output), output_placeholder, std::move(output_help),
                 of_batches({.syntax = Syntax::kPath, .letter = 'o'})),
          Option("jobs", &arguments.jobs, "N",
                 "Work on this many items at once (default: 1, or for photos one for each thread)",
                 of_batches({.range = tasks::IntegerRange(1, kMaxJobs), .letter = 'j'})),
          Option("overwrite", &arguments.overwrite, "", "Do all the items again, and replace whatever is in the way",
                 of_batches())};
}

}  // namespace

Option items_argument(BatchArguments& arguments, std::string_view name, std::string help) {
  return Option(name, &arguments.items, "", std::move(help), {.changes_results = false});
}

OptionList file_batch_options(BatchArguments& arguments) {
  return shared_options(arguments, "DIR", "Write each input's results to files here, not to stdout") +
         OptionList{Option("skip-existing", &arguments.skip_existing, "",
                           "Leave each output that exists as it is, whatever it holds",
                           of_batches({.excludes = "overwrite"}))};
}

OptionList row_batch_options(BatchArguments& arguments, bool has_coco) {
  tasks::Strings formats = {"text", "jsonl", "csv", "tsv"};
  if (has_coco) formats.emplace_back("coco");
  return shared_options(arguments, "FILE", "Write the results to this file, not to stdout") +
         OptionList{Option("format", &arguments.format, "FORMAT",
                           fmt::format("text, jsonl, {} (default: by the output's extension)",
                                       has_coco ? "csv, tsv or coco" : "csv or tsv"),
                           {.choices = formats, .changes_results = false}),
                    Option("json", tasks::setter<bool>([&arguments](bool) { arguments.format = "jsonl"; }), "",
                           "The same as --format jsonl", {.excludes = "format", .changes_results = false})};
}

}  // namespace milrun::cli
