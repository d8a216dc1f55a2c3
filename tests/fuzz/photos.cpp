// The tasks that take photos, which read a model's metadata, its settings files and whatever its outputs hold.
#include <cstring>

#include "core/error.h"
#include "fuzz/outcome.h"
#include "fuzz/targets.h"
#include "tasks/vision/classifier.h"
#include "tasks/vision/detection_json.h"
#include "tasks/vision/detector.h"
#include "tasks/vision/draw.h"
#include "tasks/vision/embedder.h"

namespace milrun::fuzz {

std::string run_photo_tasks(const Files& files, Folder& folder) {
  const size_t choice = pack(files).size();
  const std::vector<std::string> scalings = {"", "", "stretch", "crop", "fit"};
  const tasks::PhotoBundle bundle{.name = folder.fill(files) / files[0].name,
                                  .options = {.threads = 1},
                                  .photo = {.scaling = scalings[choice % scalings.size()]}};
  tasks::Image image(choice % 7 == 0 ? 1 : 50, choice % 3 == 0 ? 90 : 21);
  std::memset(image.data(), 200, image.size_bytes());
  const tasks::Photo photo(std::move(image));
  return outcome_of("classify",
                    [&] {
                      const auto [label, score] = tasks::best_first(tasks::ImageClassifier(bundle).classify(photo))[0];
                      tasks::draw_class(photo.pixels(), 0, label, score);
                      return label;
                    }) +
         outcome_of("embed", [&] { return std::to_string(tasks::ImageEmbedder(bundle, {}).embed(photo).size()); }) +
         outcome_of("detect", [&] {
           const tasks::Detections detections = tasks::Detector(bundle).detect(photo);
           tasks::draw_detections(photo.pixels(), detections);
           JsonWriter json;
           json.object([&] { tasks::write_detections(json, detections); });
           return std::move(json).text();
         });
}

}  // namespace milrun::fuzz
