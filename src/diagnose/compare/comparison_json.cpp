// The report of `compare` as JSON. docs/check.md describes the keys.
#include "diagnose/compare/comparison_text.h"
#include "diagnose/report_json.h"

namespace milrun::diagnose {
namespace {

void write_change(JsonWriter& json, const LayerChange& layer) {
  json.member("reference_bits", layer.reference_bits)
      .member("tested_bits", layer.tested_bits)
      .member("weights_snr_db", measured_snr(layer.weights))
      .member("alone_snr_db", measured_snr(layer.alone))
      .member("output_snr_db", layer.output_snr_db);
}

void write_compared(JsonWriter& json, const TensorComparison& row) {
  write_place_and_values(json, row.site, row.mismatch.empty() ? row.values : Difference());
  json.member_or_null("mismatch", !row.mismatch.empty(), row.mismatch).member("fall_db", row.fall_db);
  if (row.layer) {
    json.key("layer").object([&] { write_change(json, *row.layer); });
  } else {
    json.member("layer", nullptr);
  }
}

void write_worst(JsonWriter& json, const std::optional<WorstSample>& sample) {
  const WorstSample worst = sample.value_or(WorstSample());
  json.member("worst_snr_db", worst.snr_db).member_or_null("worst_input_set", !worst.name.empty(), worst.name);
}

void write_output(JsonWriter& json, const OutputComparison& output) {
  write_compared(json, output);
  json.member("cosine", output.cosine).member("agreement", output.agreement.fraction());
  write_worst(json, output.worst);
}

void write_costly_layer(JsonWriter& json, const CostlyLayer& layer) {
  write_place(json, layer.site);
  json.member_or_null("weight", !layer.weight.empty(), layer.weight);
  write_change(json, layer.change);
  json.member("share", layer.share).member("extra_bytes", layer.extra_bytes);
}

void write_sparing(JsonWriter& json, const Sparing& sparing) {
  if (sparing.layers.empty()) {
    json.member("sparing", nullptr);
    return;
  }
  std::string code;
  for (const std::string& line : sparing.code) code += line + '\n';
  json.key("sparing").object([&] {
    write_objects(json, "layers", sparing.layers, write_costly_layer);
    write_objects(json, "too_large", sparing.too_large, write_costly_layer);
    json.member("changed_layers", sparing.changed_layers)
        .member("tried_layers", sparing.tried_layers)
        .member("input_sets", sparing.samples)
        .member("snr_db_before", sparing.snr_db_before)
        .member("snr_db_after", sparing.snr_db_after)
        .member_or_null("config", !code.empty(), code);
  });
}

void write_measured(JsonWriter& json, const Measured& model) {
  json.member("model", model.name)
      .member("size_bytes", model.size_bytes)
      .member("time_ms", model.call_ms)
      .member_or_null("precision", model.call_ms.has_value(), name_of(model.precision))
      .member_or_null("timed_precision", model.call_ms.has_value(), name_of(model.timed_precision))
      .member("accuracy", model.accuracy.fraction());
}

void write_rows(JsonWriter& json, const Candidate& candidate) {
  write_objects(json, "outputs", candidate.outputs, write_output);
  write_objects(json, "tensors", candidate.tensors, write_compared);
  json.member("unmatched", candidate.unmatched);
}

void write_candidate(JsonWriter& json, const Candidate& candidate) {
  write_measured(json, candidate);
  json.member("snr_db", candidate.snr_db())
      .member("cosine", candidate.cosine())
      .member("agreement", candidate.agreement().fraction());
  write_worst(json, candidate.worst());
  json.member("failures", candidate.failures);
  write_sparing(json, candidate.sparing);
  json.member("tensor_input_sets", candidate.tensor_samples);
  write_rows(json, candidate);
}

}  // namespace

std::string to_json(const Comparison& comparison) {
  JsonWriter json(kJsonIndent);
  json.object([&] {
    json.member("reference", comparison.reference.name)
        .member("input_sets", comparison.input_sets)
        .member("passed", comparison.count_failed() == 0)
        .member("notes", comparison.notes);
    json.key("baseline").object([&] { write_measured(json, comparison.reference); });
    write_objects(json, "candidates", comparison.candidates, write_candidate);
    if (comparison.candidates.size() > 1) return;
    json.member("tested", comparison.candidates[0].name);
    write_rows(json, comparison.candidates[0]);
  });
  return std::move(json).text();
}

}  // namespace milrun::diagnose
