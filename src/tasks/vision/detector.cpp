#include "tasks/vision/detector.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "core/error.h"
#include "core/place.h"
#include "tasks/common/features.h"
#include "tasks/text/token_inputs.h"
#include "tasks/vision/detector_head.h"
#include "tasks/vision/yolo_layout.h"

namespace milrun::tasks {
namespace {

HeadClues clues_of(const ModelInfo& info, const FunctionInfo& function, std::size_t class_count) {
  return {info, function, function.outputs, declared_frame(function), static_cast<std::int64_t>(class_count)};
}

std::unique_ptr<DetectorHead> find_head(const HeadClues& clues) {
  for (const auto find : {find_confidence_head, find_detr_head, find_yolo_head})
    if (std::unique_ptr<DetectorHead> head = find(clues)) return head;
  return nullptr;
}

/// A YOLO wants a letterbox even if no metadata says what it is.
PhotoBundle with_expected_framing(PhotoBundle bundle, std::size_t class_count, std::string_view map) {
  const ModelInfo info = inspect(only_model(ModelFolder(bundle.name)).fetch_without_weights());
  const FunctionInfo& function = chosen_function(info, bundle.options.function);
  if (!PhotoInput::fits(function) || !map.empty()) return bundle;
  at_place(bundle.name, [&] { declared_frame(function); });
  if (DenseOutput::is_certain(info, function)) return bundle;
  try {
    bundle.photo.is_yolo = YoloLayout::of(clues_of(info, function, class_count)).has_value();
  } catch (const Error&) {
    // Only a YOLO is unclear in this way. Its class names, which are read later, may settle it.
    bundle.photo.is_yolo = true;
  }
  return bundle;
}

/// A flexible model shows the shapes of its outputs only in a call.
void measure_flexible_outputs(const Model& model, HeadClues& clues) {
  const auto is_unknown = [](const Feature& output) {
    return output.shape.size() <= 3 && std::ranges::count(output.shape, -1) > 0;
  };
  if (std::ranges::none_of(clues.outputs, is_unknown) || find_confidence_head(clues)) return;
  const TensorMap outputs = model.predict(model.with_random_inputs({}));
  for (Feature& output : clues.outputs) output.shape = outputs.at(output.name).shape();
}

[[noreturn]] void fail_as_no_detector(const FunctionInfo& function) {
  const auto is_vector = [](const Feature& output) { return long_axes(output.shape).size() <= 1; };
  if (function.classes && !function.classes->label_output.empty())
    fail_input("it is a classifier, and gives no boxes; use 'milrun classify' for labels");
  const auto may_be_boxes = [](const Feature& output) { return mentions(output.name, {"box", "coord", "regressor"}); };
  std::vector<std::string> outputs;
  outputs.reserve(function.outputs.size());
  for (const Feature& output : function.outputs) outputs.push_back(fmt::format("'{}' {}", output.name, output.shape));
  if (std::ranges::any_of(function.outputs, is_vector) && std::ranges::none_of(function.outputs, may_be_boxes))
    fail_input("it gives {}, and no boxes; use 'milrun classify' for labels, or 'milrun embed' for vectors",
               fmt::join(outputs, ", "));
  fail_input(
      "it gives {}, which milrun does not know as boxes. If it is a detector, export it with the decoding of its "
      "boxes, or name its classes with --classes. Otherwise use 'milrun embed' for vectors, or 'milrun run'",
      fmt::join(outputs, ", "));
}

/// An input of one number whose name has one of the words. Null if there is none.
const Feature* find_threshold(const FunctionInfo& function, std::initializer_list<std::string_view> words) {
  for (const Feature& input : function.inputs) {
    if (std::ranges::all_of(input.shape, [](std::int64_t length) { return length == 1; }) &&
        mentions(input.name, words))
      return &input;
  }
  return nullptr;
}

bool is_sound(const Proposal& box) {
  return std::isfinite(box.score + box.centre.x + box.centre.y + box.width + box.height + box.angle.value_or(0)) &&
         box.width >= 0 && box.height >= 0;
}

Detection in_photo(const Proposal& box, const Placement& placement) {
  const float cos = std::cos(box.angle.value_or(0));
  const float sin = std::sin(box.angle.value_or(0));
  std::vector<Point> corners;
  for (const Point side : {Point{0.5F, 0.5F}, Point{0.5F, -0.5F}, Point{-0.5F, -0.5F}, Point{-0.5F, 0.5F}}) {
    const float along = side.x * box.width;
    const float across = side.y * box.height;
    corners.push_back(
        placement.to_photo({box.centre.x + along * cos - across * sin, box.centre.y + along * sin + across * cos}));
  }
  const auto [left, right] = std::ranges::minmax(corners, {}, &Point::x);
  const auto [top, bottom] = std::ranges::minmax(corners, {}, &Point::y);
  const auto clipped = [](float place, std::int64_t length) { return std::clamp<float>(place, 0, length); };
  const Size photo = placement.photo;
  return {.class_index = box.class_index,
          .score = box.score,
          .box = {clipped(left.x, photo.width), clipped(top.y, photo.height), clipped(right.x, photo.width),
                  clipped(bottom.y, photo.height)},
          .corners = box.angle ? corners : std::vector<Point>()};
}

}  // namespace

bool Detector::fits(const ModelFolder& folder) {
  if (!PhotoModel::fits(folder)) return false;
  const ModelInfo info = inspect(only_model(folder).fetch_without_weights());
  try {
    return DenseOutput::fits(info, info.functions.at(0)) || find_head(clues_of(info, info.functions[0], 0)) != nullptr;
  } catch (const Error&) {
    // It is a detector, but needs its class names or a call to be understood. Opening it tells.
    return true;
  }
}

Detector::Detector(const PhotoBundle& bundle, std::vector<std::string> classes, std::string_view map)
    : model_(with_expected_framing(bundle, classes.size(), map), Scaling::kStretch),
      classes_(std::move(classes)),
      score_input_(find_threshold(model().function(), {"conf", "score"})),
      iou_input_(find_threshold(model().function(), {"iou", "overlap"})) {
  std::vector<std::string> own_classes = model_.class_names();
  at_place(model_.name(), [&] {
    const auto check_count = [&](std::size_t count) {
      if (count > 0 && !classes_.empty() && classes_.size() != count) {
        fail_input("it has {} classes, but {} are named; name them all with --classes, or choose some with --only",
                   count, classes_.size());
      }
    };
    if (is_ultralytics(model().info())) check_count(own_classes.size());
    if (classes_.empty()) classes_ = std::move(own_classes);
    HeadClues clues = clues_of(model().info(), model().function(), classes_.size());
    measure_flexible_outputs(model(), clues);
    FunctionInfo measured = model().function();
    measured.outputs = clues.outputs;
    if (map.empty() && !DenseOutput::is_certain(model().info(), measured)) head_ = find_head(clues);
    if (!head_ && (!map.empty() || DenseOutput::fits(model().info(), measured))) {
      classes_ = dense_.emplace(model().info(), measured, map, classes_).classes();
      return;
    }
    if (!head_) fail_as_no_detector(model().function());
    check_count(head_->class_count);
  });
}

const Detection& Detector::blank_detection() const {
  static const Detection kSegment{.mask = Mask()};
  return head_ ? head_->blank : kSegment;
}

std::string Detector::label_of(std::int64_t class_index) const {
  return class_index < std::ssize(classes_) ? classes_[class_index] : fmt::format("LABEL_{}", class_index);
}

void Detector::check(const DetectOptions& options) const {
  for (const auto& [name, value] : {std::pair("least score", options.min_score), std::pair("IoU", options.iou)}) {
    if (value && (std::isnan(*value) || *value < 0 || *value > 1))
      fail_input("the {} is {}; expected a number from 0 to 1", name, *value);
  }
  if (options.max_detections.value_or(1) < 1) fail_input("the most detections must be a positive number");
  for (const std::string& label : options.only) {
    if (classes_.empty() ? label.starts_with("LABEL_") : std::ranges::count(classes_, label) > 0) continue;
    fail_input("{} has no class '{}'; it has {}", model_.name(), label,
               classes_.empty() ? "'LABEL_0' and so on" : quoted_list(classes_));
  }
}

TensorMap Detector::threshold_inputs(const DetectOptions& options) const {
  TensorMap inputs;
  const auto set = [&](const Feature* input, std::optional<double> chosen, double usual) {
    if (input != nullptr && (chosen || !input->default_value))
      inputs.set(input->name, Tensor::of_doubles(input->shape, {chosen.value_or(usual)}));
  };
  // These are the defaults of Create ML's detectors.
  set(score_input_, options.min_score, 0.25);
  set(iou_input_, options.iou, 0.45);
  return inputs;
}

Detections Detector::read_map(const PhotoCall& call, const DetectOptions& options) const {
  Detections detections = at_place(model_.name(), [&] { return dense_->read(call); });
  std::vector<Detection>& found = detections.found;
  std::erase_if(found, [&](const Detection& segment) {
    return segment.score < options.min_score.value_or(0) ||
           (!options.only.empty() && std::ranges::count(options.only, segment.label) == 0);
  });
  found.resize(std::min<std::size_t>(found.size(), options.max_detections.value_or(INT32_MAX)));
  return detections;
}

Detections Detector::detect(const Photo& photo, const DetectOptions& options,
                            const std::function<bool()>& cancelled) const {
  check(options);
  const PhotoCall call = model_.run(photo, threshold_inputs(options), cancelled);
  if (dense_) return read_map(call, options);

  Suppression rules = head_->suppression;
  rules.class_agnostic = options.class_agnostic;
  rules.max_kept = options.max_detections.value_or(rules.max_kept);
  // Boxes that the model has chosen itself are suppressed again only for an option that it cannot follow.
  if (options.iou && (rules.iou || iou_input_ == nullptr)) rules.iou = options.iou;
  if (options.class_agnostic && !rules.iou)
    rules.iou = options.iou.value_or(iou_input_ != nullptr ? iou_input_->default_value.value_or(kYoloIou) : kYoloIou);

  return at_place(model_.name(), [&] {
    std::vector<Proposal> proposals =
        head_->propose(call, static_cast<float>(options.min_score.value_or(head_->min_score)));
    std::erase_if(proposals, [&](const Proposal& box) {
      return !is_sound(box) ||
             (!options.only.empty() && std::ranges::count(options.only, label_of(box.class_index)) == 0);
    });
    const std::vector<Proposal> kept = suppress(std::move(proposals), rules, cancelled);
    Detections detections{.photo = call.placement.photo};
    for (const Proposal& box : kept)
      detections.found.emplace_back(in_photo(box, call.placement)).label = label_of(box.class_index);
    head_->add_details(call, kept, detections.found, cancelled);
    return detections;
  });
}

std::function<Tensor(const TensorMap&)> Detector::box_reader(const PhotoBundle& bundle,
                                                             std::vector<std::string> classes) {
  std::shared_ptr<const DetectorHead> head;
  Size frame;
  try {
    if (!fits(ModelFolder(bundle.name))) return {};
    const Detector detector(bundle, std::move(classes));
    head = detector.head_;
    frame = declared_frame(detector.model().function());
  } catch (const Error&) {
    return {};
  }
  if (!head) return {};
  return [head, frame](const TensorMap& outputs) {
    std::vector<Proposal> proposals = head->propose({outputs, {.frame = frame}}, static_cast<float>(head->min_score));
    std::erase_if(proposals, std::not_fn(is_sound));
    const std::vector<Proposal> kept = suppress(std::move(proposals), head->suppression, {});
    std::vector<float> rows;
    for (const Proposal& box : kept)
      rows.insert(rows.end(), {box.centre.x, box.centre.y, box.width, box.height, static_cast<float>(box.class_index)});
    return Tensor({std::ssize(kept), 5}, rows);
  };
}

}  // namespace milrun::tasks
