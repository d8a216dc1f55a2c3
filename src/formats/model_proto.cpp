#include "formats/model_proto.h"

#include <algorithm>

#include "formats/description.h"
#include "formats/mil_proto.h"

namespace milrun::formats {
namespace {

constexpr int kFirstKind = 200;
constexpr int64_t kNewestSpecification = 10;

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

ir::Program read_pipeline(const std::vector<ProtoMessage>& models, const FunctionDescription& described,
                          StageBudget& budget) {
  std::vector<ir::Program> stages;
  for (const ProtoMessage& stage : models) {
    budget.spend();
    try {
      stages.push_back(read_model_proto(stage, budget));
    } catch (const Error& error) {
      rethrow_at(fmt::format("stage {}", stages.size()), error);
    }
  }
  return join_stages(std::move(stages), described);
}

}  // namespace

void refuse_kind(int64_t kind) {
  if (kind == kNeuralNetwork || kind == kNeuralNetworkClassifier || kind == kNeuralNetworkRegressor) {
    fail(
        "this is an older NeuralNetwork model, and milrun runs ML Programs. Convert the original PyTorch or TensorFlow "
        "model again with coremltools.convert(..., convert_to=\"mlprogram\")");
  }
  for (const auto& [number, name] : kOtherKinds) {
    if (number == kind) fail("this is {}; milrun runs only ML Programs", name);
  }
  fail("this is a Core ML model of kind {}; milrun runs only ML Programs", kind);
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
  return kind == kPipeline ? contents : contents.message(kPipelineField);
}

ir::Program read_model_proto(const ProtoMessage& model, StageBudget& budget) {
  const int64_t version = model.integer(ModelField::kSpecificationVersion);
  if (version > kNewestSpecification) {
    fail(
        "its specification version is {}, newer than the {} (iOS 26) that milrun reads; update milrun, or convert with "
        "an older minimum_deployment_target",
        version, kNewestSpecification);
  }
  const int kind = kind_of(model);
  const ProtoMessage contents = model.message(kind);
  const ModelDescription description = read_description(model.message(ModelField::kDescription));
  const FunctionDescription& described = description.functions.front();
  ir::Program program;
  if (kind == kMlProgram) {
    program = read_mil_proto(contents);
  } else if (kind == kSuppression) {
    program = read_suppression(contents, described);
  } else if (is_pipeline(kind)) {
    program = read_pipeline(pipeline_of(model).messages(kStagesField), described, budget);
  } else {
    refuse_kind(kind);
  }
  try {
    apply_description(description, program);
  } catch (const Error& error) {
    rethrow_at("the description", error);
  }
  return program;
}

}  // namespace milrun::formats
