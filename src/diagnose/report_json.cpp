// The report of `check` as JSON. docs/check.md describes the keys.
#include "diagnose/report_json.h"

#include "diagnose/report.h"

namespace milrun::diagnose {

std::optional<double> measured_snr(const Difference& values) {
  return values.count > 0 ? values.snr_db() : std::nullopt;
}

void write_place(JsonWriter& json, const Site& site) {
  json.member("op", site.op)
      .member("name", site.name)
      .member_or_null("line", site.line != 0, site.line)
      .member_or_null("position", site.position != 0, site.position)
      .member_or_null("scope", !site.scope.empty(), site.scope);
}

void write_place_and_values(JsonWriter& json, const Site& site, const Difference& values) {
  write_place(json, site);
  json.member("count", values.count)
      .member_or_null("min", values.has_range(), values.low)
      .member_or_null("max", values.has_range(), values.high)
      .member("snr_db", measured_snr(values))
      .member("largest_error", values.largest_error)
      .member("infinite", values.infinite)
      .member("nan", values.nans)
      .member("underflowed", values.flushed);
}

namespace {

void write_finding(JsonWriter& json, const Finding& finding) {
  json.member("severity", to_string(finding.severity)).member("kind", finding.kind);
  write_place_and_values(json, finding.site, finding.values);
  if (finding.cause) {
    json.key("cause").object([&] { write_place(json, *finding.cause); });
  } else {
    json.member("cause", nullptr);
  }
  json.member_or_null("input_set", !finding.input_set.empty(), finding.input_set)
      .member("message", finding.message)
      .member("remedy", finding.remedy);
}

void write_tensor(JsonWriter& json, const TensorReport& tensor) {
  write_place_and_values(json, tensor.site, tensor.values);
  json.member("dtype", to_string(tensor.dtype))
      .member("peak", tensor.peak)
      .member_or_null("headroom", tensor.dtype == DType::kFp16 && tensor.peak != 0, kLargestFp16 / tensor.peak)
      .member("fall_db", tensor.fall_db);
}

void write_ranking(JsonWriter& json, std::string_view key, const Report& report, const std::vector<size_t>& positions) {
  json.key(key).array(positions, [&](size_t i) { json.object([&] { write_tensor(json, report.tensors[i]); }); });
}

void write_outputs(JsonWriter& json, const Report& report) {
  json.key("outputs").begin_array();
  for (size_t i = 0; i < report.outputs.size(); ++i) {
    const WorstCall& worst = report.worst_calls[i];
    json.object([&] {
      write_tensor(json, report.outputs[i]);
      json.member("worst_snr_db", measured_snr(worst.values))
          .member_or_null("worst_input_set", !worst.input_set.empty(), worst.input_set);
    });
  }
  json.end_array();
}

}  // namespace

std::string to_json(const Report& report) {
  std::string code;
  for (const std::string& line : report.remedy_code) code += line + '\n';
  JsonWriter json(kJsonIndent);
  json.object([&] {
    json.member("model", report.model)
        .member("function", report.function)
        .member("input_sets", report.input_sets)
        .member("faults", report.count(Severity::kFault));
    write_objects(json, "findings", report.findings, write_finding);
    json.member("keep_fp32", report.ops_to_keep).member_or_null("op_selector", !code.empty(), code);
    write_ranking(json, "least_headroom", report, report.least_headroom);
    write_ranking(json, "largest_falls", report, report.largest_falls);
    write_objects(json, "lost_constants", report.lost_constants, write_place);
    write_outputs(json, report);
    write_objects(json, "tensors", report.tensors, write_tensor);
  });
  return std::move(json).text();
}

}  // namespace milrun::diagnose
