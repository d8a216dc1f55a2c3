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
/// Adds --tokenizer, --truncate, --precision, --threads and the options of a batch.
void add_text_options(CLI::App& command, TextArguments& arguments);

void add_classify(CLI::App& app);
void add_embed(CLI::App& app);
void add_phonemize(CLI::App& app);

}  // namespace milrun::cli
