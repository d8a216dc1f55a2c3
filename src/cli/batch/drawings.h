// The pictures of --draw, which a batch of photos writes beside its rows. Each has a mark of its own, so one that is
// missing is drawn even if its row is finished.
#pragma once

#include <sys/types.h>

#include <filesystem>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <utility>

#include "cli/batch/batch.h"
#include "cli/outputs/marks.h"
#include "tasks/image/image.h"

namespace milrun::cli {

/// --draw. `what` is drawn, such as "its best label".
tasks::Option draw_option(BatchArguments& arguments, std::string_view what);

/// Any number of threads may use it.
class Drawings {
 public:
  struct Picture {
    std::filesystem::path path;
    JobOutputs outputs;
  };

  /// Load the model first, since the files that have been mapped by now count as its version.
  Drawings(const BatchArguments& arguments, const ItemList& photos, Job job);

  /// The picture that this photo still needs, if any. Ask before reading the photo, which may change meanwhile. It
  /// throws if a file that must be kept is in the way.
  std::optional<Picture> missing(const std::string& photo) const;

  void save(const Picture& picture, const tasks::Image& image) const;

 private:
  std::filesystem::path folder_;
  std::filesystem::path root_;
  bool overwrite_;
  Job job_;
  std::set<std::pair<dev_t, ino_t>> photos_;
  /// A list may name a photo twice, and two threads must not both create its picture.
  mutable std::mutex saving_;
};

}  // namespace milrun::cli
