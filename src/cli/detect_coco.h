// COCO's format of results, which pycocotools scores against a data set's annotations.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "cli/lists/item_list.h"
#include "tasks/vision/detection.h"

namespace milrun::cli {

/// Any number of threads may use it.
class CocoResults {
 public:
  /// `annotations` is a file of COCO's format, or empty. This throws unless each photo has an id of its own.
  CocoResults(const ItemList& photos, std::string annotations, const std::vector<std::string>& classes);

  /// As RowResult's text.
  std::string elements(const Item& photo, const tasks::Detections& detections) const;

 private:
  void read_annotations(const std::vector<std::string>& classes);
  /// As JSON.
  std::string image_id(const Item& photo) const;
  /// Empty for a class that the annotations lack.
  std::optional<std::int64_t> category_id(std::int64_t class_index) const;

  std::string annotations_;
  std::optional<size_t> id_column_;
  std::map<std::string, std::string> ids_by_file_;
  std::set<std::string> known_ids_;
  std::vector<std::optional<std::int64_t>> categories_;
};

}  // namespace milrun::cli
