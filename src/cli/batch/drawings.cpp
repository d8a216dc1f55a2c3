#include "cli/batch/drawings.h"

#include <sys/stat.h>

#include "core/ascii.h"
#include "core/error.h"
#include "tasks/image/encoder.h"

namespace milrun::cli {
namespace {

namespace fs = std::filesystem;

std::optional<std::pair<dev_t, ino_t>> inode_of(const fs::path& path) {
  struct stat status{};
  if (stat(path.c_str(), &status) != 0) return std::nullopt;
  return std::pair(status.st_dev, status.st_ino);
}

}  // namespace

tasks::Option draw_option(BatchArguments& arguments, std::string_view what) {
  const auto set_folder = [&arguments](const std::string& folder) {
    arguments.draw = folder;
    start_noting_model_files();
  };
  return tasks::Option("draw", tasks::setter<std::string>(set_folder), "DIR",
                       fmt::format("Save each photo in this folder, with {} drawn on it", what),
                       {.syntax = tasks::Syntax::kNotEmpty, .changes_results = false});
}

Drawings::Drawings(const BatchArguments& arguments, const ItemList& photos, Job job)
    : folder_(arguments.draw), root_(photos.root), overwrite_(arguments.overwrite), job_(std::move(job)) {
  if (folder_.empty()) return;
  if (folder_ == "-") fail_input("--draw takes a folder, and cannot write to standard output");
  job_.command += kDrawing;
  job_.model.version = finish_noting_model_files();
  prepare_folder(folder_);
  for (const ItemReader next = photos.read(); const std::optional<Item> item = next();) {
    if (const auto inode = inode_of(item->values[0] == "-" ? "/dev/stdin" : item->values[0])) photos_.insert(*inode);
  }
}

std::optional<Drawings::Picture> Drawings::missing(const std::string& photo) const {
  if (folder_.empty()) return std::nullopt;
  // JPEG would blur a screenshot or a diagram, and PNG is slow and large for a photograph.
  const char* extension = same_letters(fs::path(photo).extension().string(), ".png") ? ".png" : ".jpg";
  Picture picture{folder_ / (mirrored_name(photo, root_) + extension), {job_on_file(job_, photo), overwrite_}};
  const ExistingOutput old = picture.outputs.examine(picture.path);
  if (old.standing == Standing::kFinished || old.standing == Standing::kEdited) return std::nullopt;
  if (const auto inode = inode_of(picture.path); inode && photos_.contains(*inode))
    fail_input("its picture would replace {}, which is one of the photos; draw in another folder",
               picture.path.string());
  if (old.standing == Standing::kOtherJob) fail_input("{}", old.objection);
  return picture;
}

void Drawings::save(const Picture& picture, const tasks::Image& image) const {
  const std::string file = picture.path.extension() == ".png" ? tasks::encode_png(image) : tasks::encode_jpeg(image);
  const std::lock_guard lock(saving_);
  StagedFiles files;
  picture.outputs.stage(files, picture.path, [&](StagedFiles::Sink write) { write(file); });
  files.commit();
}

}  // namespace milrun::cli
