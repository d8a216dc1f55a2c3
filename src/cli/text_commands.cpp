// milrun classify, embed and phonemize, which give a row for each item. photo_commands.cpp does their work on photos.
#include <fmt/ranges.h>

#include <atomic>
#include <memory>

#include "cli/batch/batch.h"
#include "cli/batch/drawings.h"
#include "cli/commands.h"
#include "cli/outputs/print.h"
#include "cli/photo_commands.h"
#include "core/error.h"
#include "tasks/audio/extensions.h"
#include "tasks/kinds.h"

namespace milrun::cli {
namespace {

/// Each of these two commands has the options of all its kinds, and the model decides between them.
struct ClassifyArguments {
  tasks::ClassifyTask task;
  tasks::ClassifyImageTask photos;
  bool pair = false;
  BatchArguments batch;
};

struct EmbedArguments {
  tasks::EmbedTextTask text;
  tasks::EmbedAudioTask audio;
  tasks::EmbedImageTask photos;
  BatchArguments batch;
};

struct PhonemizeArguments {
  tasks::PhonemizeTask task;
  BatchArguments batch;
};

OptionList model_and_items(tasks::Task& task, BatchArguments& batch, std::string_view item, std::string help) {
  return {model_argument(task.model, "A model, its folder, or hf:OWNER/REPO"),
          items_argument(batch, item, std::move(help))};
}

OptionList photo_task_options(tasks::Task& task) {
  return task.call_options() + with_resize_option(opening_options(task));
}

/// Throws if the command line has one of the `foreign` options that is not among the model's `own` too.
void refuse_foreign_options(const Job& job, const OptionList& own, const OptionList& foreign, std::string_view model,
                            std::string_view cause) {
  for (const std::string& name : job.given) {
    if (tasks::find_option(foreign, name) != nullptr && tasks::find_option(own, name) == nullptr)
      fail_input("--{} does not apply to {}, which {}", name, model, cause);
  }
}

/// Whether the model takes photos. `others` are the options of the command's other kinds.
bool choose_photos(const Job& job, tasks::Task& task, const OptionList& others) {
  const std::string& model = task.model;
  const OptionList photos = photo_task_options(task);
  const bool takes_photos = tasks::PhotoModel::function_fits(tasks::ModelFolder(model), task.model_options.function);
  takes_photos ? refuse_foreign_options(job, photos, others, model, "takes photos")
               : refuse_foreign_options(job, others, photos, model, "has no image input");
  return takes_photos;
}

OptionList text_classifier_options(ClassifyArguments& arguments) {
  return arguments.task.call_options() +
         OptionList{Option("pair", &arguments.pair, "", "Take the texts two at a time", {.excludes = "labels"})} +
         opening_options(arguments.task);
}

void classify_texts(ClassifyArguments& arguments, const Job& job) {
  const tasks::ZeroShot& zero_shot = arguments.task.call;
  const bool has_labels = !zero_shot.labels.empty();
  Strings columns = {"text|premise|sentence|sentence1|query"};
  if (!has_labels) columns.emplace_back("text_pair|hypothesis|sentence2|passage");
  const RowBatch batch(arguments.batch, columns, arguments.pair ? 2 : 1);

  arguments.task.open();
  const tasks::TextClassifier& classifier = *arguments.task.pipeline;
  if (has_labels) classifier.check(zero_shot);
  if (!classifier.classes_are_named()) {
    print_message("note", "no config.json with id2label names the classes; --classes can");
  }
  batch.run(job, [&](const Strings& texts) {
    const tasks::Scores scores = has_labels         ? classifier.zero_shot(texts[0], zero_shot)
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

void classify(ClassifyArguments& arguments, const Job& job) {
  auto& photos = arguments.photos;
  photos.model = arguments.task.model;
  choose_photos(job, photos, text_classifier_options(arguments)) ? classify_photos(photos, arguments.batch, job)
                                                                 : classify_texts(arguments, job);
}

void embed_recordings(EmbedArguments& arguments, const Job& job) {
  const tasks::TextBundle& bundle = arguments.text.bundle;
  if (!bundle.tokenizer.empty() || bundle.truncate) {
    fail_input("{} takes no token ids, and --tokenizer and --truncate are for text", arguments.audio.model);
  }
  if (!bundle.tokenizer_class.empty() || bundle.padding_id || bundle.first_position ||
      arguments.text.embedding.prompt) {
    fail_input("{} takes no token ids, and --tokenizer-class, --pad-id, --first-position and --prompt are for text",
               arguments.audio.model);
  }
  arguments.audio.open();
  RowBatch::of_files(arguments.batch, tasks::audio_extensions()).run(job, [&](const Strings& paths) {
    tasks::AudioSource audio = tasks::AudioSource::from_file(paths[0]);
    const tasks::AudioEmbedding embedding = arguments.audio.pipeline->embed(audio);
    return RowResult{fmt::format("{}", fmt::join(embedding.values, " ")),
                     {{"duration", static_cast<float>(embedding.duration)}, {"embedding", embedding.values}}};
  });
}

void embed_texts(EmbedArguments& arguments, const Job& job) {
  const RowBatch batch(arguments.batch, {"text|sentence|input"});
  arguments.text.open();
  std::atomic_flag has_noted;
  batch.run(job, [&](const Strings& texts) {
    const tasks::TextEmbedding embedding = arguments.text.pipeline->embed(texts[0]);
    if (embedding.reached_limit && !has_noted.test_and_set()) {
      print_message(
          "note",
          fmt::format(
              "texts are cut to {} tokens, the limit in the model's files of sentence-transformers; --json shows which",
              embedding.tokens));
    }
    return RowResult{fmt::format("{}", fmt::join(embedding.values, " ")),
                     {{"tokens", embedding.tokens}, {"embedding", embedding.values}}};
  });
}

void embed(EmbedArguments& arguments, const Job& job) {
  auto& [text, audio, photos, batch] = arguments;
  photos.model = audio.model = text.model;
  if (choose_photos(job, photos, opening_options(text) + opening_options(audio)))
    return embed_photos(photos, batch, job);
  const bool takes_audio = !arguments.audio.embedding.front_end.empty() ||
                           tasks::EmbedAudioTask::fits(tasks::ModelFolder(arguments.audio.model));
  takes_audio ? embed_recordings(arguments, job) : embed_texts(arguments, job);
}

void phonemize(PhonemizeArguments& arguments, const Job& job) {
  tasks::PhonemizeTask& task = arguments.task;
  const RowBatch batch(arguments.batch, {"word|text"});
  task.open();
  if (const std::string warning = task.pipeline->check(task.call); !warning.empty()) print_message("note", warning);
  batch.run(job, [&](const Strings& texts) {
    const tasks::Phonemes phonemes = task.pipeline->phonemize(texts[0], task.call);
    if (!phonemes.finished) {
      print_message("note", fmt::format("the result for '{}' is cut off: it reached the limit on tokens", texts[0]));
    }
    return RowResult{phonemes.text,
                     {{"phonemes", phonemes.text}, {"finish_reason", phonemes.finished ? "stop" : "length"}}};
  });
}

}  // namespace

Command classify_command() {
  const auto arguments = std::make_shared<ClassifyArguments>();
  auto& [task, photos, pair, batch] = *arguments;
  OptionList options =
      model_and_items(task, batch, "ITEM", "Texts (default: the lines of stdin), or photos and folders") +
      tasks::merged(text_classifier_options(*arguments), photo_task_options(photos)) +
      OptionList{draw_option(batch, "its best label")} + row_batch_options(batch);
  add_classes_file_option(options);
  return {"classify", "Classify photos, texts or pairs of texts", options,
          [arguments](const Job& job) { classify(*arguments, with_classes_file(job, arguments->task.classes)); }};
}

Command embed_command() {
  const auto arguments = std::make_shared<EmbedArguments>();
  auto& [text, audio, photos, batch] = *arguments;
  const OptionList options =
      model_and_items(text, batch, "ITEM", "Texts (default: the lines of stdin), or photos, audio files and folders") +
      tasks::merged(tasks::merged(opening_options(text), opening_options(audio)), photo_task_options(photos)) +
      row_batch_options(batch);
  return {"embed", "Turn each text, photo or recording into a vector", options,
          [arguments](const Job& job) { embed(*arguments, job); }};
}

Command phonemize_command() {
  const auto arguments = std::make_shared<PhonemizeArguments>();
  auto& [task, batch] = *arguments;
  const OptionList options = model_and_items(task, batch, "WORD", "Words or phrases (default: the lines of stdin)") +
                             task.call_options() + opening_options(task) + row_batch_options(batch);
  return {"phonemize", "Turn spelling into IPA", options, [arguments](const Job& job) { phonemize(*arguments, job); }};
}

}  // namespace milrun::cli
