#include "diagnose/compare/comparison_text.h"

#include <algorithm>

#include "diagnose/report_text.h"

namespace milrun::diagnose {
namespace {

std::string decibels(double snr_db) { return snr_db >= kExactDb ? "exact" : fmt::format("{:.1f} dB", snr_db); }

std::string accuracy_of(const TensorComparison& row) {
  return row.mismatch.empty() ? accuracy(row.values) : row.mismatch;
}

std::string error_of(const TensorComparison& row) { return row.snr_db() ? number(row.values.largest_error) : "-"; }

std::string describe_worst(const std::optional<WorstSample>& worst) {
  if (!worst || worst->name.empty() || worst->snr_db == kExactDb || (!worst->snr_db && worst->agreement == 1))
    return "-";
  return worst->snr_db ? fmt::format("{} ({})", worst->name, decibels(*worst->snr_db)) : worst->name;
}

std::vector<std::string> row_of(const Measured& model, const Candidate* candidate) {
  const OutputComparison* output = candidate != nullptr ? candidate->least_accurate() : nullptr;
  const std::optional<double> cosine = candidate != nullptr ? candidate->cosine() : std::nullopt;
  return {model.name,
          model.size_bytes ? file_size(static_cast<double>(*model.size_bytes)) : "-",
          model.call_ms ? number(*model.call_ms) + " ms" : "-",
          output == nullptr          ? "-"
          : output->mismatch.empty() ? accuracy(output->values)
                                     : "other shapes",
          cosine ? fmt::format("{:.4f}", *cosine) : "-",
          percent(candidate != nullptr ? candidate->agreement() : Share()),
          percent(model.accuracy),
          describe_worst(candidate != nullptr ? candidate->worst() : std::nullopt)};
}

Table without_empty_columns(Table rows) {
  for (size_t column = rows[0].size(); column-- > 0 && rows.size() > 1;) {
    if (std::any_of(rows.begin() + 1, rows.end(), [&](const auto& row) { return row[column] != "-"; })) continue;
    for (std::vector<std::string>& row : rows) row.erase(row.begin() + static_cast<std::ptrdiff_t>(column));
  }
  return rows;
}

/// "fp32", or "fp32 for the reference and int8 for the others"
std::string precisions(const Comparison& comparison, Precision Measured::* which) {
  const auto model =
      std::ranges::find_if(comparison.candidates, [](const Candidate& each) { return each.call_ms.has_value(); });
  const std::string_view own = name_of(comparison.reference.*which);
  if (model == comparison.candidates.end()) return std::string(own);
  const std::string_view others = name_of((*model).*which);
  if (!comparison.reference.call_ms || own == others) return std::string(others);
  return fmt::format("{} for the reference and {} for the rest", own, others);
}

void add_details(const Comparison& comparison, const Candidate& candidate, std::vector<std::string>& lines) {
  // A user who saved a few tensors wants to see each.
  constexpr size_t kMostListed = 20;
  const bool is_only_one = comparison.candidates.size() == 1;
  const std::string of = is_only_one ? "" : " of " + candidate.name;
  const Sparing& sparing = candidate.sparing;
  if ((!comparison.reference.call_ms || !candidate.call_ms) && candidate.tensors.size() <= kMostListed) {
    Table rows{{"SNR", "peak", "largest error", "tensor", "place"}};
    for (const TensorComparison& row : candidate.tensors)
      rows.push_back({accuracy_of(row), number(row.values.peak()), error_of(row), title(row.site), place(row.site)});
    add_table(lines, fmt::format("Inner tensors{}:", of), rows);
  }
  if (sparing.layers.empty()) {
    add_table(lines, fmt::format("Where accuracy{} falls most:", of), table_of_falls(candidate));
  } else {
    add_table(lines, fmt::format("The layers{} that cost the outputs most, {}:", of, describe_layers(sparing)),
              table_of_layers(sparing));
    for (const std::string& sentence : describe_sparing(sparing)) add_paragraph(lines, sentence, 0);
    if (!sparing.code.empty()) lines.emplace_back();
    lines.insert(lines.end(), sparing.code.begin(), sparing.code.end());
  }
  if (is_only_one || candidate.outputs.size() > 1)
    add_table(lines, fmt::format("Outputs{}:", of), table_of_outputs(candidate, comparison.input_sets));
  if (!candidate.unmatched.empty())
    add_paragraph(lines,
                  fmt::format("Without a counterpart{}: {}", is_only_one ? "" : ", for " + candidate.name,
                              quoted_list(candidate.unmatched)),
                  0);
}

}  // namespace

std::string_view name_of(Precision precision) {
  if (precision == Precision::kAuto) return "auto";
  if (precision == Precision::kInt8) return "int8";
  return precision == Precision::kFp16 ? "fp16" : "fp32";
}

std::string file_size(double bytes) {
  constexpr std::string_view kUnits[] = {"B", "kB", "MB", "GB"};
  size_t unit = 0;
  for (; std::abs(bytes) >= 999.5 && unit + 1 < std::size(kUnits); ++unit) bytes /= 1000;
  return fmt::format("{} {}", number(bytes), kUnits[unit]);
}

std::string percent(const Share& share) {
  if (share.total == 0) return "-";
  return share.hits == share.total ? "100%" : fmt::format("{:.1f}%", std::min(100 * *share.fraction(), 99.9));
}

Table table_of_models(const Comparison& comparison) {
  Table rows{{"model", "size", "time", "SNR", "cosine", "agreement", "accuracy", "worst input"},
             row_of(comparison.reference, nullptr)};
  for (const Candidate& candidate : comparison.candidates) rows.push_back(row_of(candidate, &candidate));
  return without_empty_columns(std::move(rows));
}

Table table_of_outputs(const Candidate& candidate, size_t input_sets) {
  const bool are_several = candidate.outputs.size() > 1;
  Table rows{{"SNR", "peak", "largest error", "output", "agreement", "worst input"}};
  for (const OutputComparison& row : candidate.outputs) {
    rows.push_back({accuracy_of(row), number(row.values.peak()), error_of(row), row.site.name,
                    are_several ? percent(row.agreement) : "-",
                    are_several && input_sets > 1 ? describe_worst(row.worst) : "-"});
    if (row.holds_choices && row.mismatch.empty()) std::fill_n(rows.back().begin(), 3, "-");
  }
  return without_empty_columns(std::move(rows));
}

Table table_of_layers(const Sparing& sparing) {
  Table rows{{"outputs", "share", "bits", "to spare", "weight", "op"}};
  for (const CostlyLayer& layer : sparing.layers) {
    rows.push_back({decibels(*layer.change.output_snr_db), fmt::format("{:.0f}%", 100 * layer.share),
                    fmt::format("{:.2g} to {:.2g}", layer.change.reference_bits, layer.change.tested_bits),
                    layer.extra_bytes > 0 ? "+" + file_size(static_cast<double>(layer.extra_bytes)) : "-",
                    layer.weight.empty() ? "-" : layer.weight, title(layer.site)});
  }
  return without_empty_columns(std::move(rows));
}

Table table_of_falls(const Candidate& candidate) {
  std::vector<TensorComparison> tensors = candidate.tensors;
  std::ranges::sort(tensors, {},
                    [](const TensorComparison& row) { return std::pair(-row.fall_db, row.site.position); });
  Table rows{{"by", "to", "tensor", "place"}};
  for (const TensorComparison& row : tensors) {
    if (rows.size() <= kRanked && row.fall_db > kNotableFallDb)
      rows.push_back({fmt::format("{:.1f} dB", row.fall_db), accuracy_of(row), title(row.site), place(row.site)});
  }
  return rows;
}

std::string describe_layers(const Sparing& sparing) {
  const std::string tried = sparing.tried_layers == sparing.changed_layers
                                ? std::to_string(sparing.changed_layers)
                                : fmt::format("the {} likeliest of {}", sparing.tried_layers, sparing.changed_layers);
  return fmt::format("of {} tried one by one on {}", tried, counted(sparing.samples, "input set"));
}

std::vector<std::string> describe_sparing(const Sparing& sparing) {
  std::vector<std::string> sentences;
  std::string large;
  for (const CostlyLayer& layer : sparing.too_large) {
    large += fmt::format("{}{} ({:.0f}%, +{})", large.empty() ? "" : ", ",
                         layer.weight.empty() ? title(layer.site) : layer.weight, 100 * layer.share,
                         file_size(static_cast<double>(layer.extra_bytes)));
  }
  if (!large.empty()) sentences.push_back(fmt::format("Left out, as too large to be worth sparing: {}.", large));
  int64_t bytes = 0;
  for (const CostlyLayer& layer : sparing.layers) bytes += layer.extra_bytes;
  sentences.push_back(fmt::format("Sparing {} takes those outputs from {} to {}{}{}",
                                  counted(std::ssize(sparing.layers), "layer"), decibels(sparing.snr_db_before),
                                  decibels(sparing.snr_db_after),
                                  bytes > 0 ? ", and adds " + file_size(static_cast<double>(bytes)) : "",
                                  sparing.code.empty() ? "." : ". Compress the reference with:"));
  return sentences;
}

std::vector<std::string> describe_method(const Comparison& comparison) {
  std::vector<std::string> sentences{
      fmt::format("The figures are of precision {}.", precisions(comparison, &Measured::precision)),
      fmt::format("The times are milrun's on this machine ({}, precision {}), not an Apple device's.",
                  comparison.device == "cpu" ? counted(comparison.threads, "thread") : comparison.device,
                  precisions(comparison, &Measured::timed_precision))};
  const int64_t labelled = comparison.candidates[0].accuracy.total;
  if (labelled > 0 && static_cast<size_t>(labelled) < comparison.input_sets)
    sentences.push_back(fmt::format("The accuracy is over the {} with a label.", counted(labelled, "input set")));
  sentences.insert(sentences.end(), comparison.notes.begin(), comparison.notes.end());
  return sentences;
}

std::string verdict(const Comparison& comparison) {
  const std::string all = counted(std::ssize(comparison.candidates), "candidate");
  const std::string sets = counted(comparison.input_sets, "input set");
  if (!comparison.has_limits()) return fmt::format("{} on {}", all, sets);
  const size_t failed = comparison.count_failed();
  if (failed == 0) return fmt::format("{} passed on {}", all, sets);
  return fmt::format("{} of {} failed on {}", failed, all, sets);
}

std::vector<std::string> to_lines(const Comparison& comparison) {
  std::vector<std::string> lines;
  for (const Candidate& candidate : comparison.candidates) add_details(comparison, candidate, lines);
  add_table(lines, fmt::format("Against the reference, over {}:", counted(comparison.input_sets, "input set")),
            table_of_models(comparison));
  for (const std::string& sentence : describe_method(comparison)) add_paragraph(lines, sentence, 0);
  if (!comparison.has_limits()) return lines;
  lines.emplace_back();
  for (const Candidate& candidate : comparison.candidates) {
    for (const std::string& failure : candidate.failures)
      lines.push_back(fmt::format("failed: {}: {}", candidate.name, failure));
  }
  lines.push_back(verdict(comparison) + ".");
  return lines;
}

}  // namespace milrun::diagnose
