#include "support/programs.h"

#include <algorithm>
#include <limits>
#include <regex>

#include "importers/coreml.h"
#include "importers/random_weights.h"
#include "passes/pipeline.h"
#include "support/property.h"
#include "support/temp_dir.h"

namespace milrun::test {
namespace {

std::string replace_each(const std::string& text, const char* pattern,
                         FunctionRef<std::string(const std::smatch&)> replacement) {
  const std::regex expression(pattern);
  std::string result;
  auto rest = text.begin();
  for (std::smatch match; std::regex_search(rest, text.end(), match, expression); rest = match[0].second)
    result += match.prefix().str() + replacement(match);
  return result + std::string(rest, text.end());
}

std::string literal_of(const std::string& value) {
  const char* dtype = value.find('"') != std::string::npos                                                  ? "string"
                      : value.find("true") != std::string::npos || value.find("false") != std::string::npos ? "bool"
                      : value.find_first_of(".ep") != std::string::npos || value.ends_with("inf")           ? "fp32"
                                                                                                            : "int32";
  if (!value.starts_with('[')) return fmt::format("{}({})", dtype, value);
  return fmt::format("tensor<{}, [{}]>({})", dtype, std::ranges::count(value, ',') + 1, value);
}

std::string to_mil(std::string text) {
  static const std::map<std::string, std::string> kTypes{
      {"f16", "fp16"}, {"f32", "fp32"}, {"i32", "int32"}, {"b", "bool"}};
  text = replace_each(text, R"(= ("[^"]*"|true\b|false\b|-inf\b|-?[0-9][-+.0-9a-fxp]*|\[[^\]]*\]))",
                      [](const std::smatch& match) { return "= " + literal_of(match[1]); });
  int offset = 0;
  text = replace_each(text, R"((random |state )?\b(f16|f32|i32|b)(\[[^\]]*\]))", [&](const std::smatch& match) {
    std::string type = fmt::format("tensor<{}, {}>", kTypes.at(match[2]), match.str(3));
    if (match[1] == "state ") return "state<" + type + ">";
    if (match[1] != "random ") return type;
    return fmt::format(R"({}(BLOBFILE(path = string("@model_path/weight.bin"), offset = uint64({}))))", type,
                       offset += 64);
  });
  return "program(1.3) { func main<ios18>" + text + "; }";
}

}  // namespace

Program::Program(const std::string& text) : mil_(to_mil(text)) {}

Model Program::open(Options options) const {
  TempDir folder;
  options.random_weights = true;
  return Model(folder.write("model.mil", mil_), options);
}

std::string Program::optimized_ops() const {
  ir::Program program = importers::read_mil_text(mil_, "model.mil");
  importers::bind_random_weights(program, 0);
  ir::Function& function = program.functions.front();
  passes::CopyBudget budget;
  passes::run_pipeline(function, program.source, {.precision = Precision::kFp32, .round_decisions = false}, budget);
  std::string kinds;
  ir::for_each_op(function.body, [&](const ir::Op& op) { kinds += (kinds.empty() ? "" : " ") + op.kind; });
  return kinds;
}

double Program::optimized_snr(const TensorMap& given,
                              const std::map<std::string, std::vector<std::int64_t>>& shapes) const {
  const Model plain = open({.optimize = false});
  const Model optimized = open({.precision = Precision::kFp32});
  State plain_state = plain.make_state();
  State optimized_state = optimized.make_state();
  double worst = std::numeric_limits<double>::infinity();
  const auto compare = [&](const Tensor& got, const Tensor& expected) {
    worst = std::min(worst, got.shape() == expected.shape() ? snr_db(got.to_floats(), expected.to_floats()) : -1e9);
  };
  for (const std::uint64_t seed : {1, 2}) {
    const TensorMap inputs = plain.with_random_inputs(given, seed, shapes);
    const TensorMap got = optimized.predict(inputs, {&optimized_state});
    for (const auto& [name, expected] : plain.predict(inputs, {&plain_state})) compare(got.at(name), expected);
    for (const std::string& name : plain_state.names()) compare(optimized_state.read(name), plain_state.read(name));
  }
  return worst;
}

}  // namespace milrun::test
