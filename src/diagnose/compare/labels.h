// The right answers of a data set, and the classes that they stand for.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace milrun::diagnose {

struct Labels {
  /// For messages, such as the name of their file.
  std::string source;
  /// One for each sample, or for each row where a call takes a batch. A name or an index; empty if there is none.
  std::vector<std::string> values;
  /// Each value is the path of a photo's folder, of which any part may be a class. They may also mean nothing.
  bool are_folders = false;
};

struct MatchedLabels {
  /// For each label, the classes that count as right: several if they share its name, and none if it is empty.
  /// It is empty if the labels are folders of which none is a class.
  std::vector<std::vector<std::int64_t>> classes;
  std::string note;
};

/// `names` is empty if the model's `count` classes have none. It throws if a label matches no class.
MatchedLabels match_labels(const Labels& labels, const std::vector<std::string>& names, std::int64_t count);

}  // namespace milrun::diagnose
