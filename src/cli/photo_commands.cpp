#include "cli/photo_commands.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "cli/commands.h"
#include "cli/outputs/print.h"
#include "tasks/vision/draw.h"

namespace milrun::cli {
namespace {

/// A table has a column for each class if all are shown. Otherwise its classes differ from row to row.
RowResult classified_row(const std::string& path, const tasks::Scores& scores, std::optional<std::int64_t> top,
                         bool is_table) {
  const tasks::Scores shown = tasks::shown_scores(scores, top);
  RowResult row{.fields = {{"label", shown[0].first}, {"score", shown[0].second}}};
  for (size_t i = 0; i < (top ? shown.size() : 1); ++i)
    row.text += fmt::format("{}\t{:.4f}\t", shown[i].first, shown[i].second);
  row.text += path;
  if (shown.size() == scores.size() || !is_table) {
    row.fields.push_back({"scores", shown.size() == scores.size() ? scores : shown});
    return row;
  }
  for (size_t i = 1; i < shown.size(); ++i) {
    row.fields.push_back({fmt::format("label_{}", i + 1), shown[i].first});
    row.fields.push_back({fmt::format("score_{}", i + 1), shown[i].second});
  }
  return row;
}

}  // namespace

void classify_photos(tasks::ClassifyImageTask& task, const BatchArguments& arguments, const Job& job) {
  const RowBatch batch = RowBatch::of_photos(arguments, task.model_options);
  task.open();
  const tasks::ImageClassifier& classifier = *task.pipeline;
  if (!classifier.classes_are_named())
    print_message("note", "neither the model nor a config.json names the classes; --classes or --classes-file can");
  batch.run_on_photos(job, [&](const Item& item, const tasks::Photo& photo) {
    const tasks::Scores scores = classifier.classify(photo);
    const auto best = std::ranges::max_element(scores, {}, &tasks::Scores::value_type::second);
    return PhotoResult{classified_row(item.values[0], scores, task.top, batch.writes_table()),
                       [index = best - scores.begin(), best = *best](const tasks::Image& image) {
                         return tasks::draw_class(image, index, best.first, best.second);
                       }};
  });
}

void embed_photos(tasks::EmbedImageTask& task, const BatchArguments& arguments, const Job& job) {
  const RowBatch batch = RowBatch::of_photos(arguments, task.model_options);
  task.open();
  batch.run(job, [&](const Strings& paths) {
    const std::vector<float> embedding = task.pipeline->embed(tasks::Photo::from_file(paths[0]));
    return RowResult{fmt::format("{}", fmt::join(embedding, " ")), {{"embedding", embedding}}};
  });
}

}  // namespace milrun::cli
