// The commands that read texts, and what they share.
#pragma once

#include <string>

#include "cli/batch/batch.h"
#include "tasks/text/text_model.h"

namespace milrun::cli {

struct TextArguments {
  tasks::TextBundle bundle;
  BatchArguments batch;
};

/// Adds MODEL, and the items after it.
void add_model_and_items(CLI::App& command, TextArguments& arguments, const std::string& item, const std::string& help);
/// Adds --tokenizer and --tokenizer-class.
void add_tokenizer_options(CLI::App& command, std::string& tokenizer, std::string& tokenizer_class);
/// Adds --function, --pad-id and --first-position, for a model that reads a text in one call.
void add_encoder_options(CLI::App& command, tasks::TextBundle& bundle);
void add_no_generation_config(CLI::App& command, bool& use_generation_config);
/// Adds those of the tokenizer, --truncate, --precision, --threads and the options of a batch.
void add_text_options(CLI::App& command, TextArguments& arguments);

void add_classify(CLI::App& app);
void add_embed(CLI::App& app);
void add_phonemize(CLI::App& app);

}  // namespace milrun::cli
