// What one -i of `check` or `compare` stands for: one set of inputs, a stack of them, or photos.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "cli/diagnose/data_set.h"
#include "tasks/vision/photo_feed.h"

namespace milrun::cli {

struct SampleSource {
  Strings inputs;  ///< The names of those that it gives.
  size_t count = 1;
  std::function<std::string(size_t index)> name;
  /// The tensors for each side, or one map for all sides.
  std::function<std::vector<TensorMap>(size_t index)> read;
  diagnose::Labels labels;
};

class SourceFinder {
 public:
  /// The arguments must outlive it and its sources.
  SourceFinder(const Model& model, const DataSetArguments& arguments, Strings sides)
      : model_(model), arguments_(arguments), sides_(std::move(sides)) {}

  SampleSource find(const std::string& argument);
  bool has_photos() const { return !feeds_.empty(); }

 private:
  /// `input` is empty if the argument names none.
  std::optional<SampleSource> find_stack(const std::string& input, const std::string& path) const;
  std::optional<SampleSource> find_photos(const std::string& input, const std::string& path);
  bool takes_as_it_is(const std::string& input, const std::string& photo) const;

  const Model& model_;
  const DataSetArguments& arguments_;
  Strings sides_;
  std::map<std::string, std::shared_ptr<const tasks::PhotoFeed>> feeds_;
};

}  // namespace milrun::cli
