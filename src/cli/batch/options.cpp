// The options that all batches take.
#include "cli/batch/batch.h"
#include "cli/grammar.h"
#include "cli/job.h"

namespace milrun::cli {
namespace {

constexpr int kMaxJobs = 256;

void add_shared_options(CLI::App& command, BatchArguments& arguments, const char* output_type,
                        const char* output_help) {
  ListOptions& list = arguments.list;
  const auto add = [&](const char* name, auto& value, const char* type, const char* help) {
    return command.add_option(name, value, help)->type_name(type)->group("Batches");
  };
  not_empty(add("-i,--input", list.path, "LIST", "Take the items from plain lines, CSV, TSV or JSONL; '-' is stdin"));
  add("--input-format", list.format, "FORMAT", "lines, csv, tsv or jsonl (default: by the list's extension)")
      ->check(CLI::IsMember({"lines", "csv", "tsv", "jsonl"}).description(""));
  add("--column", list.columns, "NAME", "The list's column that holds the items, by name or number")
      ->allow_extra_args(false);
  command.add_flag_callback(
             "--no-header", [&list] { list.has_header = false; }, "The list's first row is an item")
      ->group("Batches");
  not_empty(add("--encoding", list.encoding, "NAME", "The list's encoding, such as windows-1252 (default: UTF-8)"));
  not_empty(add("-o,--output", arguments.output, output_type, output_help))->each([](const std::string& output) {
    if (output != "-") start_noting_model_files();
  });
  add("-j,--jobs", arguments.jobs, "N", "Work on this many items at once, with one copy of the model (default: 1)")
      ->check(CLI::Range(1, kMaxJobs).description(""));
  command.add_flag("--overwrite", arguments.overwrite, "Do all the items again, and replace whatever is in the way")
      ->group("Batches");
  arguments.job = [&command] {
    Job job = job_of(command);
    job.model.version = finish_noting_model_files();
    return job;
  };
}

}  // namespace

void add_items(CLI::App& command, BatchArguments& arguments, const std::string& name, const std::string& help) {
  // CLI11 would take an item in brackets for a list, and split it at its commas. It does not do so while an option
  // still expects values.
  constexpr int kMoreThanAnyCommandLine = 1 << 24;
  command.add_option(name, arguments.items, help)
      ->take_all()
      ->expected(kMoreThanAnyCommandLine, -1)
      ->allow_extra_args(false)
      ->type_name("");
}

void add_file_batch_options(CLI::App& command, BatchArguments& arguments) {
  add_shared_options(command, arguments, "DIR", "Write each input's results to files here, not to stdout");
  command
      .add_flag("--skip-existing", arguments.skip_existing, "Leave each output that exists as it is, whatever it holds")
      ->excludes("--overwrite")
      ->group("Batches");
}

void add_row_batch_options(CLI::App& command, BatchArguments& arguments) {
  add_shared_options(command, arguments, "FILE", "Write the results to this file, not to stdout");
  CLI::Option* format =
      command.add_option("--format", arguments.format, "text, jsonl, csv or tsv (default: by the output's extension)")
          ->check(CLI::IsMember({"text", "jsonl", "csv", "tsv"}).description(""))
          ->type_name("FORMAT");
  command.add_flag_callback(
             "--json", [&arguments] { arguments.format = "jsonl"; }, "The same as --format jsonl")
      ->excludes(format);
}

}  // namespace milrun::cli
