// milrun classify and milrun phonemize
#include "cli/text_commands.h"

#include <memory>
#include <vector>

#include "cli/grammar.h"
#include "cli/print.h"
#include "core/error.h"
#include "tasks/text/classifier.h"
#include "tasks/text/phonemizer.h"

namespace milrun::cli {
namespace {

struct ClassifyArguments : TextArguments {
  std::vector<std::string> classes;
  tasks::ZeroShot zero_shot;
  bool pair = false;
};

struct PhonemizeArguments : TextArguments {
  tasks::PhonemizeOptions options;
};

/// An option that takes "a, b, c", and may be repeated. "\," is a comma within a name.
CLI::Option* add_names(CLI::App& command, const std::string& name, std::vector<std::string>& names,
                       const std::string& help) {
  const auto add = [&names](const std::vector<std::string>& lists) {
    for (const std::string& list : lists) {
      names.emplace_back();
      for (size_t i = 0; i < list.size(); ++i) {
        if (list[i] == ',') {
          names.emplace_back();
        } else {
          names.back() += list.compare(i, 2, "\\,") == 0 ? list[++i] : list[i];
        }
      }
    }
    for (std::string& each : names) CLI::detail::trim(each);
  };
  return not_empty(command.add_option_function<std::vector<std::string>>(name, add, help))
      ->allow_extra_args(false)
      ->type_name("A,B,...");
}

void classify(const ClassifyArguments& arguments) {
  const bool has_labels = !arguments.zero_shot.labels.empty();
  std::vector<std::string> columns = {"text|premise|sentence|sentence1|query"};
  if (!has_labels) columns.emplace_back("text_pair|hypothesis|sentence2|passage");
  const RowBatch batch(arguments.batch, columns, arguments.pair ? 2 : 1);

  const tasks::TextClassifier classifier(arguments.bundle, arguments.classes);
  if (has_labels) classifier.check(arguments.zero_shot);
  if (!classifier.classes_are_named()) {
    print_message("note", "no config.json with id2label names the classes; --classes can");
  }
  batch.run([&](const std::vector<std::string>& texts) {
    const tasks::Scores scores = has_labels         ? classifier.zero_shot(texts[0], arguments.zero_shot)
                                 : texts.size() > 1 ? classifier.classify(texts[0], texts[1])
                                                    : classifier.classify(texts[0]);
    const tasks::Scores ranked = tasks::best_first(scores);
    std::string text;
    for (size_t i = 0; i < (has_labels ? ranked.size() : 1); ++i) {
      text += fmt::format("{}{}\t{:.4f}", i == 0 ? "" : "\t", ranked[i].first, ranked[i].second);
    }
    return RowResult{text, {{"label", ranked[0].first}, {"score", ranked[0].second}, {"scores", scores}}};
  });
}

void phonemize(const PhonemizeArguments& arguments) {
  const RowBatch batch(arguments.batch, {"word|text"});
  const tasks::Phonemizer phonemizer(arguments.bundle);
  if (const std::string warning = phonemizer.check(arguments.options); !warning.empty()) print_message("note", warning);
  batch.run([&](const std::vector<std::string>& texts) {
    const tasks::Phonemes phonemes = phonemizer.phonemize(texts[0], arguments.options);
    if (!phonemes.finished) {
      print_message("note", fmt::format("the result for '{}' is cut off: it reached the limit on tokens", texts[0]));
    }
    return RowResult{phonemes.text,
                     {{"phonemes", phonemes.text}, {"finish_reason", phonemes.finished ? "stop" : "length"}}};
  });
}

}  // namespace

void add_model_and_items(CLI::App& command, TextArguments& arguments, const std::string& item,
                         const std::string& help) {
  not_empty(command.add_option("MODEL", arguments.bundle.name, "A model, its folder, or hf:OWNER/REPO"))
      ->required()
      ->type_name("");
  add_items(command, arguments.batch, item, help);
}

void add_tokenizer_options(CLI::App& command, std::string& tokenizer, std::string& tokenizer_class) {
  not_empty(command.add_option("--tokenizer", tokenizer, "Default: the one beside the model, or fetch it"))
      ->type_name("PATH");
  not_empty(command.add_option("--tokenizer-class", tokenizer_class, "Such as bert, gpt2 or clip, if no file says"))
      ->type_name("NAME");
}

void add_encoder_options(CLI::App& command, tasks::TextBundle& bundle) {
  command.add_option("--function", bundle.options.function, "Default: the smallest that fits each text")
      ->type_name("NAME");
  command.add_option("--pad-id", bundle.padding_id, "The token that pads a text, if no file says")
      ->check(CLI::Range(0, INT32_MAX).description(""))
      ->type_name("N");
  command.add_option("--first-position", bundle.first_position, "Where position ids start, if no file says")
      ->check(CLI::Range(0, INT32_MAX).description(""))
      ->type_name("N");
}

void add_no_generation_config(CLI::App& command, bool& use_generation_config) {
  command.add_flag_callback(
      "--no-generation-config", [&use_generation_config] { use_generation_config = false; },
      "Take only the end tokens from the model's generation_config.json");
}

void add_text_options(CLI::App& command, TextArguments& arguments) {
  tasks::TextBundle& bundle = arguments.bundle;
  add_tokenizer_options(command, bundle.tokenizer, bundle.tokenizer_class);
  command.add_flag("--truncate", bundle.truncate, "Cut a text that is longer than the model takes");
  add_model_options(command, bundle.options);
  add_row_batch_options(command, arguments.batch);
}

void add_classify(CLI::App& app) {
  CLI::App& command = *app.add_subcommand("classify", "Classify texts or pairs of texts, also by labels of your own");
  const auto arguments = std::make_shared<ClassifyArguments>();
  tasks::ZeroShot& zero_shot = arguments->zero_shot;
  add_model_and_items(command, *arguments, "TEXT", "Default: the lines of stdin");
  CLI::Option* labels = add_names(command, "--labels", zero_shot.labels, "Choose among these, with an inference model");
  command.add_option("--hypothesis", zero_shot.hypothesis, "Default: 'This example is {}.'")
      ->needs(labels)
      ->type_name("TEXT");
  command.add_flag("--multi-label", zero_shot.multi_label, "Judge each of the labels alone")->needs(labels);
  command.add_flag("--pair", arguments->pair, "Take the texts two at a time")->excludes(labels);
  add_names(command, "--classes", arguments->classes, "The model's classes in order (default: config.json's id2label)");
  add_encoder_options(command, arguments->bundle);
  add_text_options(command, *arguments);
  command.callback([arguments] { classify(*arguments); });
}

void add_phonemize(CLI::App& app) {
  CLI::App& command = *app.add_subcommand("phonemize", "Turn spelling into IPA");
  const auto arguments = std::make_shared<PhonemizeArguments>();
  add_model_and_items(command, *arguments, "WORD", "Words or phrases (default: the lines of stdin)");
  not_empty(command.add_option("--language", arguments->options.language, "Such as eng-us (the default), spa or ger"))
      ->type_name("CODE");
  command.add_option("--max-tokens", arguments->options.max_tokens, "For each word (default: the model's limit)")
      ->check(CLI::Range(1, INT32_MAX).description(""))
      ->type_name("N");
  add_no_generation_config(command, arguments->options.use_generation_config);
  add_text_options(command, *arguments);
  command.callback([arguments] { phonemize(*arguments); });
}

}  // namespace milrun::cli
