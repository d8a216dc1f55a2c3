#include "server/items/routes.h"

#include <algorithm>
#include <optional>

#include "core/error.h"
#include "core/json.h"
#include "server/items/item.h"
#include "tasks/kinds.h"
#include "tasks/vision/detection_json.h"

namespace milrun::server::items {
namespace {

using tasks::Option;
using tasks::OptionList;

/// Each "{}" in it is replaced by a label, so the two lengths multiply.
constexpr size_t kMaxHypothesisBytes = 1000;

/// The photo of a request. It reads the file in place, so the two stay together.
class SentPhoto {
 public:
  SentPhoto(const Request& request, const OptionList& options) {
    std::string scaling;
    file_ = read_item(request, Medium::kPhoto, options + OptionList{tasks::scaling_option(scaling, "")});
    photo_ = tasks::Photo::from_bytes(file_, kMaxImagePixels);
    if (!scaling.empty()) photo_->scaling = tasks::parse_scaling(scaling);
  }
  SentPhoto(const SentPhoto&) = delete;
  SentPhoto& operator=(const SentPhoto&) = delete;

  const tasks::Photo& get() const { return *photo_; }  // NOLINT(bugprone-unchecked-optional-access)

 private:
  std::string file_;
  std::optional<tasks::Photo> photo_;
};

/// As in the command's rows, all the scores keep the order of the classes, and a choice of them has the best first.
void write_labels(const tasks::Scores& scores, std::optional<std::int64_t> top, JsonWriter& json) {
  const tasks::Scores best = tasks::shown_scores(scores, top);
  json.member("label", best[0].first).key("score").raw(fmt::format("{}", best[0].second));
  json.key("scores").object([&] {
    for (const auto& [label, score] : best.size() == scores.size() ? scores : best)
      json.key(label).raw(fmt::format("{}", score));
  });
}

void write_embedding(const std::vector<float>& values, JsonWriter& json) {
  json.key("embedding").tensor(Tensor::borrow(DType::kFp32, {std::ssize(values)}, values.data()));
}

void write_row(tasks::ClassifyImageTask& task, const Request& request, JsonWriter& json) {
  const SentPhoto photo(request, task.call_options());
  write_labels(task.pipeline->classify(photo.get(), request.cancellation()), task.top, json);
}

void write_row(tasks::DetectTask& task, const Request& request, JsonWriter& json) {
  const SentPhoto photo(request, task.call_options());
  tasks::write_detections(json, task.pipeline->detect(photo.get(), task.call, request.cancellation()));
}

void write_row(tasks::EmbedImageTask& task, const Request& request, JsonWriter& json) {
  const SentPhoto photo(request, task.call_options());
  write_embedding(task.pipeline->embed(photo.get(), request.cancellation()), json);
}

void write_row(tasks::ClassifyTask& task, const Request& request, JsonWriter& json) {
  std::optional<std::string> pair;
  std::int64_t top = INT32_MAX;
  const OptionList own = {
      Option("text-pair", &pair, "", "", {.excludes = "labels", .in_requests = true}),
      Option("top", &top, "", "", {.range = tasks::IntegerRange(1, INT32_MAX), .in_requests = true})};
  const std::string text = read_item(request, Medium::kText, task.call_options() + own);
  if (pair && pair->size() > kMaxTextBytes) refuse(kBadRequest, "'text_pair' has more than {} bytes", kMaxTextBytes);
  if (task.call.hypothesis.size() > kMaxHypothesisBytes)
    refuse(kBadRequest, "'hypothesis' has more than {} bytes", kMaxHypothesisBytes);
  const tasks::TextClassifier& classifier = *task.pipeline;
  write_labels(task.call.labels.empty() ? classifier.classify(text, pair, request.cancellation())
                                        : classifier.zero_shot(text, task.call, request.cancellation()),
               top, json);
}

void write_row(tasks::EmbedTextTask& task, const Request& request, JsonWriter& json) {
  const std::string text = read_item(request, Medium::kText, task.call_options());
  const tasks::TextEmbedding embedding = task.pipeline->embed(text, request.cancellation());
  write_embedding(embedding.values, json.member("tokens", embedding.tokens));
}

/// Its answer is empty if the model is not open as this kind of task.
template <class Kind>
Route route_of(std::string_view name, const Served& served) {
  Route route{.name = name, .model = served.name, .method = "POST", .needs_worker = true, .takes_put = true};
  if (const Kind* opened = served.task<Kind>()) {
    route.answer = [opened](const Request& request) {
      Kind task = *opened;
      JsonWriter json;
      json.object([&] { write_row(task, request, json); });
      return Response{std::move(json).text() + "\n"};
    };
  }
  return route;
}

}  // namespace

Route find_route(std::span<const std::string> path, const Catalog& catalog) {
  if (path.size() != 3 || path[0] != "models") return {};
  const Served& served = catalog.at(path[1]);
  tasks::Strings offered;
  bool is_known = false;
  for (const Route& route :
       {route_of<tasks::ClassifyImageTask>("classify", served), route_of<tasks::ClassifyTask>("classify", served),
        route_of<tasks::DetectTask>("detect", served), route_of<tasks::EmbedImageTask>("embed", served),
        route_of<tasks::EmbedTextTask>("embed", served)}) {
    is_known = is_known || route.name == path[2];
    if (!route.answer) continue;
    if (route.name == path[2]) return route;
    offered.emplace_back(route.name);
  }
  if (!is_known) return {};
  refuse(kBadRequest, "model '{}' cannot {}; {}{}", served.name, path[2],
         offered.empty() ? "it is served only by the other routes" : "it can " + quoted_list(offered),
         served.task_failed ? ", and the server's log says why" : "");
}

}  // namespace milrun::server::items
