#include "formats/model_proto.h"

#include <algorithm>

#include "core/error.h"
#include "formats/proto_fields.h"

namespace milrun::formats {
namespace {

constexpr int kFirstKind = 200;

constexpr std::pair<int, std::string_view> kOtherKinds[] = {
    {300, "a linear regressor"},
    {301, "a support vector regressor"},
    {302, "a tree ensemble"},
    {304, "a Bayesian probit regressor"},
    {400, "a linear classifier"},
    {401, "a support vector classifier"},
    {402, "a tree ensemble"},
    {404, "a nearest-neighbours classifier"},
    {501, "a recommender"},
    {555, "a custom model, whose code is in an app"},
    {556, "a link to another model"},
    {560, "a stage of confidence thresholds"},
    {600, "a one-hot encoder"},
    {601, "an imputer"},
    {602, "a feature vectorizer"},
    {603, "a dictionary vectorizer"},
    {604, "a scaler"},
    {606, "a categorical mapping"},
    {607, "a normalizer"},
    {609, "an array feature extractor"},
    {900, "an identity model"},
    {2000, "a Create ML text classifier"},
    {2001, "a Create ML word tagger"},
    {2002, "an image feature extractor built into Apple's systems"},
    {2003, "a sound front end built into Apple's systems"},
    {2004, "a Create ML gazetteer"},
    {2005, "a Create ML word embedding"},
    {2006, "an audio feature extractor built into Apple's systems"},
    {3000, "a model in a format private to Apple"}};

}  // namespace

std::string_view name_of_kind(int64_t kind) {
  for (const auto& [number, name] : kOtherKinds) {
    if (number == kind) return name;
  }
  return {};
}

int kind_of(const ProtoMessage& model) {
  std::vector<int> known{kPipelineClassifier,      kPipelineRegressor, kPipeline,  kNeuralNetworkRegressor,
                         kNeuralNetworkClassifier, kNeuralNetwork,     kMlProgram, kSuppression};
  for (const auto& [number, name] : kOtherKinds) known.push_back(number);
  if (const int kind = model.case_of(known)) return kind;
  const std::vector<int> numbers = model.numbers();
  const auto kind = std::ranges::find_if(numbers, [](int number) { return number >= kFirstKind; });
  if (kind == numbers.end()) fail("the protobuf holds no model; it is truncated, or not a Core ML file");
  return *kind;
}

ProtoMessage pipeline_of(const ProtoMessage& model) {
  const int kind = kind_of(model);
  const ProtoMessage contents = model.message(kind);
  return kind == kPipeline ? contents : contents.message(fields::kContents);
}

}  // namespace milrun::formats
