// A batch that gives one row for each item. Rows for stdout are printed as they come, and the others go to a RowFile.
#include <algorithm>
#include <atomic>
#include <mutex>
#include <random>

#include "cli/batch/batch.h"
#include "cli/batch/drawings.h"
#include "cli/batch/row_file.h"
#include "cli/batch/row_format.h"
#include "cli/batch/runner.h"
#include "cli/outputs/job.h"
#include "cli/outputs/print.h"
#include "core/ascii.h"
#include "core/error.h"
#include "core/file_version.h"
#include "core/thread_pool.h"
#include "tasks/common/digest.h"
#include "tasks/find_files.h"
#include "tasks/image/photo.h"

namespace milrun::cli {
namespace {

namespace fs = std::filesystem;

bool is_inside(const fs::path& file, const fs::path& folder) {
  std::error_code error;
  for (fs::path above = absolute_path(file); above.has_relative_path();) {
    above = above.parent_path();
    if (fs::equivalent(above, folder, error)) return true;
  }
  return false;
}

/// A pattern such as * or *.jpg finds the pictures of an earlier run too, and their folder.
void leave_out_pictures(BatchArguments& arguments, const std::vector<std::string>& extensions) {
  const auto is_pictures = [&](const std::string& path) {
    std::error_code error;
    if (!is_inside(path, arguments.draw) && !fs::equivalent(path, arguments.draw, error)) return false;
    if (!fs::is_directory(path, error)) return is_drawing(path);
    return std::ranges::all_of(tasks::files_in(path, extensions),
                               [&](const tasks::Found& file) { return file.path == path || is_drawing(file.path); });
  };
  if (!std::ranges::all_of(arguments.items, is_pictures)) std::erase_if(arguments.items, is_pictures);
}

}  // namespace

RowBatch::RowBatch(BatchArguments arguments, const std::vector<std::string>& columns, size_t required)
    : arguments_(std::move(arguments)), list_(find_texts(arguments_.items, arguments_.list, {columns, required})) {
  if (!arguments_.draw.empty()) fail_input("--draw is for photos, and this model takes texts");
  if (lower_case(fs::path(arguments_.output).extension().string()) == ".txt" &&
      is_inside(arguments_.output, arguments_.list.path))
    fail_input("the output {} would be one of the texts in {}", arguments_.output, arguments_.list.path);
  choose_row_output(arguments_, "text");
}

RowBatch RowBatch::of_files(BatchArguments arguments, const std::vector<std::string>& extensions) {
  RowBatch batch;
  if (!arguments.draw.empty()) leave_out_pictures(arguments, extensions);
  batch.list_ = find_files(arguments.items, arguments.list, extensions);
  batch.arguments_ = std::move(arguments);
  batch.items_are_files_ = true;
  choose_row_output(batch.arguments_, "text");
  if (std::error_code error; fs::is_regular_file(batch.arguments_.output, error)) {
    for (const ItemReader next = batch.list_.read(); const std::optional<Item> item = next();)
      protect_input(batch.arguments_, item->values[0]);
  }
  return batch;
}

RowBatch RowBatch::of_photos(BatchArguments arguments, Options& options) {
  // Each job may hold a decoded photo.
  constexpr int kMostUsualJobs = 32;
  RowBatch batch = of_files(std::move(arguments), tasks::photo_extensions());
  const int threads = options.threads > 0 ? options.threads : available_cpus();
  int& jobs = batch.arguments_.jobs;
  if (jobs == 0) jobs = std::min(threads, kMostUsualJobs);
  options.threads = std::max<int>(threads / std::min<size_t>(jobs, batch.list_.size), 1);
  return batch;
}

bool RowBatch::prints_text() const { return arguments_.output.empty() && arguments_.format == "text"; }

void RowBatch::print(const Work& work) const {
  const RowFormat format(arguments_.format, list_.columns);
  std::once_flag has_header;
  std::string header;
  const auto work_on = [&](const Item& item, const auto&) {
    const RowResult result = work(item);
    std::call_once(has_header, [&] { header = format.header(result); });
    return format.row(item, result);
  };
  RowWriter writer(list_, format, print_results);
  ArrayJoiner array(arguments_.format);
  const auto deliver = [&](const Item& item, const Outcome& outcome) {
    if (!outcome.result) return writer.add_failure(item, outcome.failure);
    writer.start(header);
    print_results(array.join(*outcome.result));
  };
  report_failures(run_items(list_, arguments_.jobs, {work_on, deliver, true}), list_.size);
  // After a failure the array stays open, so that no reader takes it for the whole.
  print_results(array.end());
}

void RowBatch::run(const Job& job, const std::function<RowResult(const std::vector<std::string>&)>& work) const {
  run(job, Work([&](const Item& item) { return work(item.values); }));
}

void RowBatch::run(const Job& job, const Work& work) const {
  run(job, work, [](const Item&) { return false; });
}

void RowBatch::run_on_photos(const Job& job,
                             const std::function<PhotoResult(const Item&, const tasks::Photo&)>& work) const {
  const Drawings drawings(arguments_, list_, job);
  const auto work_and_draw = [&](const Item& item) {
    const std::optional<Drawings::Picture> picture = drawings.missing(item.values[0]);
    const tasks::Photo photo = tasks::Photo::from_file(item.values[0]);
    PhotoResult result = work(item, photo);
    if (picture) drawings.save(*picture, result.draw(photo.pixels()));
    return std::move(result.row);
  };
  run(job, work_and_draw, [&](const Item& item) { return drawings.missing(item.values[0]).has_value(); });
}

void RowBatch::run(const Job& job, const Work& work, const Test& lacks_picture) const {
  if (arguments_.format == "text" && !list_.first_gap.empty()) {
    print_message("note", fmt::format("{} follows a blank row, which gets no line here; --format csv shows each result "
                                      "beside its item",
                                      list_.first_gap));
  }
  arguments_.output.empty() ? print(work) : write_file(job, work, lacks_picture);
}

std::string RowBatch::key_of(const Item& item) const {
  tasks::Digest digest;
  digest.add_part(fmt::format("{} {} {}", item.values.size(), item.blank_lines, item.problem.empty()));
  for (const std::string& value : item.values) digest.add_part(value);
  for (const Cell& cell : item.cells) digest.add(cell.is_json ? "json" : "text").add_part(cell.text);
  if (items_are_files_) {
    const std::string version = file_version(item.values[0]);
    // A pipe holds something new each time, so its key is random and no journal has it.
    std::error_code error;
    digest.add(item.values[0] == "-" || fs::is_other(item.values[0], error) ? std::to_string(std::random_device()())
                                                                            : version);
  }
  return digest.finish();
}

Origin RowBatch::source() const {
  tasks::Digest version;
  version.add_part(arguments_.format).add_part(digest_of(list_.columns));
  std::vector<std::uint32_t> files;
  for (const ItemReader next = list_.read(); const std::optional<Item> item = next();) {
    version.add(key_of(*item));
    if (std::error_code error; items_are_files_ && fs::is_regular_file(item->values[0], error))
      files.push_back(file_identity(item->values[0]));
  }
  std::ranges::sort(files);
  files.erase(std::unique(files.begin(), files.end()), files.end());
  return {source_name(arguments_.list, items_are_files_ ? arguments_.items : std::vector<std::string>()),
          version.finish(), std::move(files)};
}

void RowBatch::draw_missing(const Work& work, const Test& lacks_picture) const {
  std::atomic<size_t> skipped = 0;
  const auto work_on = [&](const Item& item, const auto&) {
    if (lacks_picture(item)) {
      work(item);
    } else {
      ++skipped;
    }
    return std::string();
  };
  const Failures failures = run_items(list_, arguments_.jobs, {work_on, [](const Item&, const Outcome&) {}});
  note_skipped(skipped, list_.size);
  report_failures(failures, list_.size);
}

void RowBatch::write_file(Job job, const Work& work, const Test& lacks_picture) const {
  job.source = source();
  RowFile file(arguments_, std::move(job), digest_of(list_.columns));
  if (file.is_finished())
    return arguments_.draw.empty() ? note_skipped(list_.size, list_.size) : draw_missing(work, lacks_picture);

  const RowFormat format(arguments_.format, list_.columns);
  // The key is taken before the work, since a recording may change meanwhile.
  ItemList list = list_;
  list.adjust([&](Item& item) { item.key = file.key_for(key_of(item)); });
  std::once_flag has_header;
  std::string header;
  if (const std::optional<std::string> earlier = file.earlier_header())
    std::call_once(has_header, [&] { header = *earlier; });
  std::atomic<size_t> skipped = 0;
  RowWriter writer(list_, format, [&](const std::string& piece) { file.add_unfinished(piece); });
  const auto work_on = [&](const Item& item, const auto&) {
    if (std::optional<std::string> earlier = file.earlier_piece(item.key)) {
      if (lacks_picture(item)) {
        work(item);
      } else {
        ++skipped;
      }
      return *std::move(earlier);
    }
    const RowResult result = work(item);
    std::call_once(has_header, [&] { header = format.header(result); });
    return format.row(item, result);
  };
  const auto deliver = [&](const Item& item, const Outcome& outcome) {
    if (!outcome.result) return writer.add_failure(item, outcome.failure);
    writer.start(header);
    file.add(item.key, *outcome.result);
  };
  const Failures failures = run_items(list, arguments_.jobs, {work_on, deliver});
  note_skipped(skipped, list_.size);
  file.finish(failures, list_.size);
}

}  // namespace milrun::cli
