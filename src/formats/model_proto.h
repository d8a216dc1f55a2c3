// A `Model` of Model.proto: what a .mlmodel file holds.
#pragma once

#include <cstdint>
#include <vector>

#include "formats/pipeline.h"
#include "formats/proto_message.h"
#include "ir/program.h"

namespace milrun::formats {

/// The kinds of model that milrun knows, by their field in `Model`.
enum ModelKind : std::uint16_t {
  kPipelineClassifier = 200,
  kPipelineRegressor = 201,
  kPipeline = 202,
  kNeuralNetworkRegressor = 303,
  kNeuralNetworkClassifier = 403,
  kNeuralNetwork = 500,
  kMlProgram = 502,
  kSuppression = 610,
};

struct ModelField {
  enum : std::uint8_t { kSpecificationVersion = 1, kDescription };
};
/// The `Pipeline` of a pipeline that is a classifier or a regressor, and the fields of a `Pipeline`.
inline constexpr int kPipelineField = 1;
inline constexpr int kStagesField = 1;
inline constexpr int kStageNamesField = 2;

int kind_of(const ProtoMessage& model);

/// The `Pipeline` of a pipeline of any kind.
ProtoMessage pipeline_of(const ProtoMessage& model);

inline bool is_pipeline(int64_t kind) { return kind >= kPipelineClassifier && kind <= kPipeline; }

/// Says what a model of that kind is, and what to do about it.
[[noreturn]] void refuse_kind(int64_t kind);

ir::Program read_model_proto(const ProtoMessage& model, StageBudget& budget);

}  // namespace milrun::formats
