#include "importers/classifier.h"

#include <algorithm>

#include "core/mapped_file.h"
#include "formats/byte_reader.h"
#include "formats/checked_growth.h"

namespace milrun::importers {
namespace {

Classes read_labels(const Constant* labels) {
  if (labels == nullptr || !labels->is_loaded()) fail("the labels of classify must be in the program");
  if (const auto* strings = labels->as<Strings>()) return {.labels = strings->values};
  if (labels->dtype != DType::kInt64 && labels->dtype != DType::kInt32) {
    fail("the labels of classify are {}; expected strings or integers", to_string(labels->dtype));
  }
  Classes classes{.labels_are_integers = true};
  for (formats::ByteReader reader(text_of(labels->as<Dense>()->bytes)); reader.remaining() > 0;) {
    const int64_t label = labels->dtype == DType::kInt64 ? reader.read<int64_t>() : reader.read<int32_t>();
    formats::append_checked(classes.labels, std::to_string(label));
  }
  return classes;
}

/// The op that gives `probabilities` the name of the classifier's output.
ir::Op name_scores(ir::Function& function, ir::ValueId probabilities, ir::ValueId scores, Classes classes) {
  const ir::Type type = function.type(probabilities);
  if (classes.labels.empty() || (type.is_static() && type.shape.count() != std::ssize(classes.labels))) {
    fail("the classifier has {} labels, and its probabilities are {}", classes.labels.size(), to_string(type));
  }
  function.values[scores].type = type;
  function.info.classes = std::move(classes);
  return {.kind = "identity", .args = {{"x", {probabilities}}}, .outputs = {scores}};
}

}  // namespace

void lower_classify(ir::Function& function) {
  const auto op = std::ranges::find(function.body.ops, "classify", &ir::Op::kind);
  if (op == function.body.ops.end()) return;
  const ir::ValueId probabilities = op->arg("probabilities");
  if (op->outputs.size() != 2 || probabilities == ir::kNoValue) fail("classify needs probabilities and two results");
  const ir::ValueId label = op->outputs[0];
  const ir::ValueId scores = op->outputs[1];
  for (const ir::Op& reader : function.body.ops) {
    ir::for_each_read(reader, [&](ir::ValueId id) {
      if (id == label) fail("{} reads the label that classify gives, which can only be an output", reader.kind);
    });
  }
  Classes classes = read_labels(function.constant(op->arg("classes")));
  classes.label_output = function.values[label].name;
  classes.scores_output = function.values[scores].name;
  *op = name_scores(function, probabilities, scores, std::move(classes));

  std::vector<ir::ValueId>& results = function.body.results;
  std::erase(results, label);
  if (std::ranges::find(results, scores) == results.end()) results.push_back(scores);
}

void make_classifier(ir::Function& function, ir::ValueId probabilities, Classes classes) {
  const ir::ValueId scores = function.add_value(classes.scores_output, {});
  function.body.ops.push_back(name_scores(function, probabilities, scores, std::move(classes)));
  function.body.results.insert(function.body.results.begin(), scores);
  const ir::Value& value = function.values[scores];
  function.info.outputs.insert(function.info.outputs.begin(),
                               {.name = value.name, .dtype = value.type.dtype, .shape = value.type.shape.to_vector()});
}

}  // namespace milrun::importers
