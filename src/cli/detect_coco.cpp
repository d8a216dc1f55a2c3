#include "cli/detect_coco.h"

#include <algorithm>
#include <array>

#include "cli/outputs/job.h"
#include "cli/outputs/print.h"
#include "core/ascii.h"
#include "core/error.h"
#include "core/json.h"
#include "core/place.h"
#include "tasks/vision/detection_json.h"

namespace milrun::cli {
namespace {

constexpr std::int64_t kLastCocoCategory = 90;
// COCO planned these categories, and never annotated them.
constexpr std::array kUnusedCocoCategories = {12, 26, 29, 30, 45, 66, 68, 69, 71, 83};

/// The ids of COCO's own categories, or none if the classes are others. Darknet spells some of them differently.
std::vector<std::optional<std::int64_t>> coco_categories(const std::vector<std::string>& classes) {
  const auto has = [&](size_t index, std::string_view name) {
    return index < classes.size() && same_letters(classes[index], name);
  };
  const bool has_80 = classes.size() == 80 && has(0, "person") && has(79, "toothbrush");
  const bool has_ids = has(1, "person") && has(kLastCocoCategory, "toothbrush");
  std::vector<std::optional<std::int64_t>> ids;
  for (std::int64_t id = has_80 ? 1 : 0; id <= kLastCocoCategory && (has_80 || has_ids); ++id)
    if (has_ids || std::ranges::count(kUnusedCocoCategories, id) == 0) ids.emplace_back(id);
  return ids;
}

/// Digits are a number, and any other name is a string.
std::string id_of_name(std::string_view name) {
  if (name.empty() || name.find_first_not_of("0123456789") != std::string_view::npos) return json_text(name);
  return std::string(name.substr(std::min(name.find_first_not_of('0'), name.size() - 1)));
}

}  // namespace

CocoResults::CocoResults(const ItemList& photos, std::string annotations, const std::vector<std::string>& classes)
    : annotations_(std::move(annotations)), categories_(coco_categories(classes)) {
  const auto column =
      std::ranges::find_if(photos.columns, [](const std::string& name) { return same_letters(name, "image_id"); });
  if (column != photos.columns.end()) id_column_ = column - photos.columns.begin();
  if (!annotations_.empty()) read_annotations(classes);

  std::map<std::string, std::string> places;
  for (const ItemReader next = photos.read(); const std::optional<Item> photo = next();) {
    if (!photo->problem.empty()) continue;
    const auto [first, is_new] = places.emplace(image_id(*photo), photo->place);
    if (!is_new) {
      fail_input("{} and {} would both have the image_id {}; list the photos with a column image_id", first->second,
                 photo->place, first->first);
    }
  }
}

void CocoResults::read_annotations(const std::vector<std::string>& classes) {
  const JsonDocument document = JsonDocument::read(annotations_, annotations_);
  if (!document["images"].is_array() || !document["categories"].is_array())
    fail_input("{} lacks the 'images' or the 'categories' of COCO's annotations", annotations_);
  for (const JsonView image : document["images"].elements()) {
    const std::string id = image["id"].is_string() ? json_text(image["id"]) : json_text(image["id"].integer());
    known_ids_.insert(id);
    std::string file(image["file_name"].text_or(""));
    std::ranges::replace(file, '\\', '/');
    if (!file.empty()) ids_by_file_[std::filesystem::path(file).lexically_normal().relative_path()] = id;
  }

  std::map<std::string, std::int64_t> ids_by_name;
  for (const JsonView category : document["categories"].elements())
    ids_by_name[lower_case(category["name"].text())] = category["id"].integer();
  const auto last = ids_by_name.find("toothbrush");
  if (!categories_.empty() && last != ids_by_name.end() && last->second == kLastCocoCategory) return;

  categories_.clear();
  std::vector<std::string> missing;
  for (const std::string& name : classes) {
    const auto found = ids_by_name.find(lower_case(name));
    categories_.push_back(found == ids_by_name.end() ? std::nullopt : std::optional(found->second));
    if (found == ids_by_name.end()) missing.push_back(name);
  }
  if (missing.size() == classes.size())
    fail_input("no category in {} has the name of a class of the model; name the classes with --classes", annotations_);
  if (!missing.empty()) {
    print_message("note",
                  fmt::format("{} has no category for {} of the {} classes, such as '{}', so those are left out",
                              annotations_, missing.size(), classes.size(), missing[0]));
  }
}

std::string CocoResults::image_id(const Item& photo) const {
  const auto is_known = [&](const std::string& id) { return annotations_.empty() || known_ids_.contains(id); };
  if (id_column_) {
    const Cell& cell = photo.cells[*id_column_];
    if (cell.text.empty() || (cell.is_json && id_of_name(cell.text) != cell.text))
      fail_input("the image_id of {} is '{}'; expected a whole number or a name", photo.place, cell.text);
    for (const std::string& id : {id_of_name(cell.text), json_text(cell.text)})
      if (is_known(id)) return id;
    fail_input("{} has no image with the id {}, which is that of {}", annotations_, cell.text, photo.place);
  }
  // A file_name may start with folders. The longest that ends the photo's path is meant.
  const std::string path = absolute_path(photo.values[0]);
  for (size_t slash = 0; slash != std::string::npos; slash = path.find('/', slash + 1)) {
    if (const auto found = ids_by_file_.find(path.substr(slash + 1)); found != ids_by_file_.end()) return found->second;
  }
  std::string id = id_of_name(std::filesystem::path(path).stem().string());
  if (!is_known(id) || !ids_by_file_.empty())
    fail_input("{} has no image whose file_name is {}", annotations_, photo.place);
  return id;
}

std::optional<std::int64_t> CocoResults::category_id(std::int64_t class_index) const {
  if (class_index < std::ssize(categories_)) return categories_[class_index];
  return annotations_.empty() ? std::optional(class_index + 1) : std::nullopt;
}

std::string CocoResults::elements(const Item& photo, const tasks::Detections& detections) const {
  const std::string id = image_id(photo);
  std::string text;
  for (const tasks::Detection& object : detections.found) {
    const std::optional<std::int64_t> category = category_id(object.class_index);
    if (!category) continue;
    const tasks::Box& box = object.box;
    JsonWriter json;
    json.begin_object().key("image_id").raw(id).member("category_id", *category);
    tasks::write_pixels(json.key("bbox"), {box.left, box.top, box.right - box.left, box.bottom - box.top});
    json.key("score").raw(fmt::format("{}", object.score));
    if (object.mask) tasks::write_mask(json.key("segmentation"), *object.mask, detections.photo);
    if (!object.key_points.empty())
      json.key("keypoints").array(object.key_points, [&](const auto& point) { tasks::write_key_point(json, point); });
    if (const std::vector<tasks::Point>& at = object.corners; !at.empty())
      tasks::write_pixels(json.key("poly"), {at[0].x, at[0].y, at[1].x, at[1].y, at[2].x, at[2].y, at[3].x, at[3].y});
    text += ",\n" + std::move(json.end_object()).text();
  }
  return text;
}

}  // namespace milrun::cli
