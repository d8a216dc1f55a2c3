// The reports of `check` and `compare` as JSON.
#include <nlohmann/json.hpp>

#include "diagnose/compare.h"
#include "diagnose/report.h"

namespace milrun::diagnose {
namespace {

using Json = nlohmann::ordered_json;

Json unless(bool is_absent, Json value) { return is_absent ? Json() : std::move(value); }

Json snr_of(const Difference& values) {
  const std::optional<double> snr_db = values.snr_db();
  return unless(!snr_db || values.count == 0, snr_db.value_or(0));
}

Json json_of(const Site& site) {
  return {{"op", site.op},
          {"name", site.name},
          {"line", unless(site.line == 0, site.line)},
          {"position", unless(site.position == 0, site.position)},
          {"scope", unless(site.scope.empty(), site.scope)}};
}

Json json_of(const Site& site, const Difference& values) {
  Json json = json_of(site);
  json.update({{"count", values.count},
               {"min", unless(!values.has_range(), values.low)},
               {"max", unless(!values.has_range(), values.high)},
               {"snr_db", snr_of(values)},
               {"largest_error", values.largest_error},
               {"infinite", values.infinite},
               {"nan", values.nans},
               {"underflowed", values.flushed}});
  return json;
}

Json json_of(const Finding& finding) {
  Json json = {{"severity", to_string(finding.severity)}, {"kind", finding.kind}};
  json.update(json_of(finding.site, finding.values));
  json.update({{"cause", finding.cause ? json_of(*finding.cause) : Json()},
               {"input_set", unless(finding.input_set.empty(), finding.input_set)},
               {"message", finding.message},
               {"remedy", finding.remedy}});
  return json;
}

Json json_of(const TensorReport& tensor) {
  Json json = json_of(tensor.site, tensor.values);
  json.update({{"dtype", to_string(tensor.dtype)},
               {"peak", tensor.peak},
               {"headroom", unless(tensor.dtype != DType::kFp16 || tensor.peak == 0, kLargestFp16 / tensor.peak)},
               {"fall_db", tensor.fall_db}});
  return json;
}

Json json_of(const TensorComparison& row) {
  Json json = json_of(row.site, row.values);
  json.update({{"mismatch", unless(row.mismatch.empty(), row.mismatch)}, {"fall_db", row.fall_db}, {"layer", Json()}});
  if (row.layer) {
    json["layer"] = {{"reference_bits", row.layer->reference_bits},
                     {"tested_bits", row.layer->tested_bits},
                     {"weights_snr_db", snr_of(row.layer->weights)},
                     {"alone_snr_db", snr_of(row.layer->alone)}};
  }
  return json;
}

template <class Item>
Json list_of(const std::vector<Item>& items) {
  Json list = Json::array();
  for (const Item& item : items) list.push_back(json_of(item));
  return list;
}

std::string text_of(const Json& json) { return json.dump(2, ' ', false, Json::error_handler_t::replace); }

}  // namespace

std::string to_json(const Report& report) {
  const auto ranked = [&](const std::vector<size_t>& positions) {
    Json list = Json::array();
    for (const size_t i : positions) list.push_back(json_of(report.tensors[i]));
    return list;
  };
  Json outputs = list_of(report.outputs);
  for (size_t i = 0; i < report.worst_calls.size(); ++i) {
    const WorstCall& worst = report.worst_calls[i];
    outputs[i].update({{"worst_snr_db", snr_of(worst.values)},
                       {"worst_input_set", unless(worst.input_set.empty(), worst.input_set)}});
  }
  std::string code;
  for (const std::string& line : report.remedy_code) code += line + '\n';
  return text_of({{"model", report.model},
                  {"function", report.function},
                  {"input_sets", report.input_sets},
                  {"faults", report.count(Severity::kFault)},
                  {"findings", list_of(report.findings)},
                  {"keep_fp32", report.ops_to_keep},
                  {"op_selector", unless(code.empty(), code)},
                  {"least_headroom", ranked(report.least_headroom)},
                  {"largest_falls", ranked(report.largest_falls)},
                  {"lost_constants", list_of(report.lost_constants)},
                  {"outputs", outputs},
                  {"tensors", list_of(report.tensors)}});
}

std::string to_json(const Comparison& comparison) {
  return text_of({{"reference", comparison.reference},
                  {"tested", comparison.tested},
                  {"input_sets", comparison.input_sets},
                  {"outputs", list_of(comparison.outputs)},
                  {"tensors", list_of(comparison.tensors)},
                  {"unmatched", comparison.unmatched}});
}

}  // namespace milrun::diagnose
