// milrun generate
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <memory>
#include <optional>

#include "cli/batch/batch.h"
#include "cli/commands.h"
#include "cli/lists/text_file.h"
#include "cli/outputs/print.h"
#include "core/error.h"
#include "tasks/kinds.h"

namespace milrun::cli {
namespace {

struct GenerateArguments {
  tasks::GenerateTask task;
  bool is_chat = false;
  std::optional<std::string> system;
  BatchArguments batch;
};

std::vector<tasks::ChatMessage> chat_of(const GenerateArguments& arguments, const std::string& prompt) {
  if (arguments.system) return {{"system", *arguments.system}, {"user", prompt}};
  return {{"user", prompt}};
}

tasks::Generation start_generation(const tasks::TextGenerator& generator, const GenerateArguments& arguments,
                                   const std::string& given) {
  const std::string prompt = tasks::canonical_text(given);
  if (!arguments.is_chat) return generator.continue_text(prompt, arguments.task.call);
  return generator.answer(chat_of(arguments, prompt), arguments.task.call);
}

void stream(const tasks::TextGenerator& generator, const GenerateArguments& arguments, const Item& item) {
  if (!item.problem.empty()) fail_input("{}: {}", item.place, item.problem);
  tasks::Generation generation = start_generation(generator, arguments, item.values[0]);
  while (const std::optional<std::string> piece = generation.next()) print_results(*piece);
  print_results("\n");
  if (generation.finish_reason() == "context") {
    print_message("note", fmt::format("the text stops here because the model's context of {} tokens is full",
                                      generator.context()));
  } else if (generation.finish_reason() == "length" && !arguments.task.call.max_tokens) {
    print_message("note",
                  "the text stops at the length that the model's configuration sets; --max-tokens overrides it");
  } else if (generation.text().empty() && generation.finish_reason() == "stop" && !arguments.is_chat &&
             generator.has_chat_template()) {
    print_message("note", "the model has nothing to add; to have it answer the prompt, add --chat");
  }
}

void run_batch(const tasks::TextGenerator& generator, const GenerateArguments& arguments, const RowBatch& batch,
               const Job& job) {
  std::atomic_flag has_noted;
  std::atomic_flag has_noted_length;
  batch.run(job, [&](const Strings& values) {
    tasks::Generation generation = start_generation(generator, arguments, values[0]);
    while (generation.next()) {
    }
    if (generation.finish_reason() == "context" && !has_noted.test_and_set()) {
      print_message("note", fmt::format("some texts stop because the model's context of {} tokens is full; --json "
                                        "shows which",
                                        generator.context()));
    }
    if (generation.finish_reason() == "length" && !arguments.task.call.max_tokens && !has_noted_length.test_and_set()) {
      print_message("note", "some texts stop at the length that the model's configuration sets; --json shows which");
    }
    const std::string text(generation.text());
    return RowResult{text,
                     {{"text", text},
                      {"finish_reason", std::string(generation.finish_reason())},
                      {"prompt_tokens", std::int64_t{std::ssize(generation.prompt())}},
                      {"new_tokens", std::int64_t{std::ssize(generation.tokens())}}}};
  });
}

/// Standard input is one prompt, however many lines it has, unless it is said to be a list.
void take_piped_prompt(BatchArguments& batch) {
  const bool is_list = !batch.list.path.empty() || !batch.list.format.empty() || !batch.list.columns.empty();
  const bool is_piped = batch.items.empty() ? isatty(STDIN_FILENO) == 0 : batch.items == Strings{"-"};
  if (is_list || !is_piped) return;
  std::string prompt = read_text_file("-", batch.list.encoding);
  if (prompt.ends_with('\n')) prompt.pop_back();
  if (prompt.empty()) fail_input("there is no prompt: standard input is empty");
  batch.items = {prompt};
}

void generate(GenerateArguments& arguments, const Job& job) {
  check_usage([&] { arguments.task.call.check(); });
  if (arguments.system) arguments.is_chat = true;
  take_piped_prompt(arguments.batch);
  const RowBatch batch(arguments.batch, {"prompt|text"});
  arguments.task.open();
  const tasks::TextGenerator& generator = *arguments.task.pipeline;
  generator.check(arguments.task.call);
  // A fault of the template is reported once, not for each item.
  if (arguments.is_chat) generator.chat_prompt(chat_of(arguments, "Hello"));
  if (batch.prints_text() && arguments.batch.items.size() == 1 && batch.list().size == 1) {
    stream(generator, arguments, batch.list().read()().value());
  } else {
    run_batch(generator, arguments, batch, job);
  }
}

}  // namespace

Command generate_command() {
  const auto arguments = std::make_shared<GenerateArguments>();
  auto& [task, is_chat, system, batch] = *arguments;
  OptionList options =
      OptionList{model_argument(task.model), items_argument(batch, "PROMPT", "One or more (default: all of stdin)"),
                 Option("chat", &is_chat, "", "Put the prompt into the tokenizer's chat template"),
                 Option("system", &system, "TEXT", "A system message; implies --chat")} +
      task.call_options() + opening_options(task) + row_batch_options(batch);
  // The marks of existing outputs have --function before the other options.
  const auto function = std::ranges::find(options, "function", &Option::name);
  std::rotate(options.begin(), function, function + 1);
  return {"generate", "Continue a text, or answer it, with a language model", options,
          [arguments](const Job& job) { generate(*arguments, job); }};
}

}  // namespace milrun::cli
