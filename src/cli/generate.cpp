// milrun generate
#include "cli/generate.h"

#include <unistd.h>

#include <atomic>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "cli/batch/batch.h"
#include "cli/batch/runner.h"
#include "cli/lists/text_file.h"
#include "cli/print.h"
#include "cli/text_commands.h"
#include "core/error.h"
#include "tasks/language/generator.h"
#include "tasks/text/text_model.h"

namespace milrun::cli {
namespace {

struct GenerateArguments {
  std::string model;
  std::string tokenizer;
  std::string tokenizer_class;
  Options model_options;
  tasks::GenerateOptions options;
  bool is_chat = false;
  std::optional<std::string> system;
  BatchArguments batch;
};

std::vector<tasks::ChatMessage> chat_of(const GenerateArguments& arguments, const std::string& prompt) {
  if (arguments.system) return {{"system", *arguments.system}, {"user", prompt}};
  return {{"user", prompt}};
}

tasks::Generation start(const tasks::TextGenerator& generator, const GenerateArguments& arguments,
                        const std::string& given) {
  const std::string prompt = tasks::canonical_text(given);
  if (!arguments.is_chat) return generator.continue_text(prompt, arguments.options);
  return generator.answer(chat_of(arguments, prompt), arguments.options);
}

void stream(const tasks::TextGenerator& generator, const GenerateArguments& arguments, const Item& item) {
  if (!item.problem.empty()) fail_input("{}: {}", item.place, item.problem);
  tasks::Generation generation = start(generator, arguments, item.values[0]);
  while (const std::optional<std::string> piece = generation.next()) print_results(*piece);
  print_results("\n");
  if (generation.finish_reason() == "context") {
    print_message("note", fmt::format("the text stops here because the model's context of {} tokens is full",
                                      generator.context()));
  } else if (generation.finish_reason() == "length" && !arguments.options.max_tokens) {
    print_message("note",
                  "the text stops at the length that the model's configuration sets; --max-tokens overrides it");
  } else if (generation.text().empty() && generation.finish_reason() == "stop" && !arguments.is_chat &&
             generator.has_chat_template()) {
    print_message("note", "the model has nothing to add; to have it answer the prompt, add --chat");
  }
}

void run_batch(const tasks::TextGenerator& generator, const GenerateArguments& arguments, const RowBatch& batch) {
  std::atomic_flag has_noted;
  std::atomic_flag has_noted_length;
  batch.run([&](const std::vector<std::string>& values) {
    tasks::Generation generation = start(generator, arguments, values[0]);
    while (generation.next()) {
    }
    if (generation.finish_reason() == "context" && !has_noted.test_and_set()) {
      print_message("note", fmt::format("some texts stop because the model's context of {} tokens is full; --json "
                                        "shows which",
                                        generator.context()));
    }
    if (generation.finish_reason() == "length" && !arguments.options.max_tokens && !has_noted_length.test_and_set()) {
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
  const bool is_piped = batch.items.empty() ? isatty(STDIN_FILENO) == 0 : batch.items == std::vector<std::string>{"-"};
  if (is_list || !is_piped) return;
  std::string prompt = read_text_file("-", batch.list.encoding);
  if (prompt.ends_with('\n')) prompt.pop_back();
  if (prompt.empty()) fail_input("there is no prompt: standard input is empty");
  batch.items = {prompt};
}

void generate(GenerateArguments arguments) {
  try {
    arguments.options.check();
  } catch (const Error& error) {
    throw CLI::ValidationError(error.what());
  }
  if (arguments.system) arguments.is_chat = true;
  take_piped_prompt(arguments.batch);
  const RowBatch batch(arguments.batch, {"prompt|text"});
  const auto generator = tasks::TextGenerator::open(arguments.model, arguments.model_options, arguments.tokenizer,
                                                    arguments.tokenizer_class);
  generator.check(arguments.options);
  // A fault of the template is reported once, not for each item.
  if (arguments.is_chat) generator.chat_prompt(chat_of(arguments, "Hello"));
  if (batch.prints_text() && arguments.batch.items.size() == 1 && batch.list().size == 1) {
    stream(generator, arguments, batch.list().read()().value());
  } else {
    run_batch(generator, arguments, batch);
  }
}

}  // namespace

void add_generate(CLI::App& app) {
  CLI::App& command = *app.add_subcommand("generate", "Continue a text, or answer it, with a language model");
  const auto arguments = std::make_shared<GenerateArguments>();
  tasks::GenerateOptions& options = arguments->options;
  add_model(command, arguments->model, arguments->model_options.function);
  add_items(command, arguments->batch, "PROMPT", "One or more (default: all of stdin)");
  command.add_flag("--chat", arguments->is_chat, "Put the prompt into the tokenizer's chat template");
  command.add_option("--system", arguments->system, "A system message; implies --chat")->type_name("TEXT");
  command.add_option("--max-tokens", options.max_tokens, "Default: the model's limit, or until its context is full")
      ->type_name("N");
  command.add_option("--stop", options.stop, "End before this text; may be repeated")
      ->allow_extra_args(false)
      ->type_name("TEXT");
  command
      .add_option("--temperature", options.sampling.temperature, "0 takes the likeliest token (default: the model's)")
      ->type_name("T");
  command.add_option("--top-k", options.sampling.top_k, "Draw from the K likeliest tokens")->type_name("K");
  command.add_option("--top-p", options.sampling.top_p, "Draw from the likeliest tokens that together reach P")
      ->type_name("P");
  command.add_option("--min-p", options.sampling.min_p, "Drop tokens that are less likely than P times the likeliest")
      ->type_name("P");
  command.add_option("--repetition-penalty", options.repetition_penalty, "1 is none (default: the model's)")
      ->type_name("R");
  command.add_option("--seed", options.sampling.seed, "For the draws (default: 0)")
      ->check(CLI::Range(int64_t{0}, INT64_MAX).description(""))
      ->type_name("N");
  add_no_generation_config(command, options.use_generation_config);
  add_tokenizer_options(command, arguments->tokenizer, arguments->tokenizer_class);
  add_model_options(command, arguments->model_options);
  add_row_batch_options(command, arguments->batch);
  command.callback([arguments] { generate(*arguments); });
}

}  // namespace milrun::cli
