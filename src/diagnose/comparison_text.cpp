// A comparison, for a person to read.
#include <algorithm>

#include "diagnose/compare.h"
#include "diagnose/wording.h"

namespace milrun::diagnose {
namespace {

using Table = std::vector<std::vector<std::string>>;

constexpr size_t kRanked = 5;
constexpr double kNotableFallDb = 6;

std::string accuracy_of(const TensorComparison& row) {
  return row.mismatch.empty() ? accuracy(row.values) : row.mismatch;
}

std::string error_of(const TensorComparison& row) {
  return row.mismatch.empty() && row.values.snr_db() ? number(row.values.largest_error) : "-";
}

Table table_of_layers(const std::vector<TensorComparison>& layers) {
  Table rows{{"bits", "weights", "alone", "so far", "tensor", "place"}};
  for (const TensorComparison& row : layers) {
    const LayerChange& layer = *row.layer;
    rows.push_back({fmt::format("{:.3g} to {:.3g}", layer.reference_bits, layer.tested_bits), accuracy(layer.weights),
                    accuracy(layer.alone), accuracy_of(row), title(row.site), place(row.site)});
  }
  return rows;
}

void add_layers(std::vector<TensorComparison> layers, std::vector<std::string>& lines) {
  add_table(lines,
            "Layers whose weights differ, with the accuracy of each alone and of all so far:", table_of_layers(layers));
  if (layers.size() <= kRanked) return;
  std::ranges::sort(layers, {}, [](const TensorComparison& row) { return row.layer->alone.snr_db(); });
  layers.resize(kRanked);
  add_table(lines, "The layers that lose most:", table_of_layers(layers));
}

void add_tensors(std::vector<TensorComparison> tensors, std::vector<std::string>& lines) {
  Table rows{{"accuracy", "peak", "largest error", "tensor", "place"}};
  for (const TensorComparison& row : tensors)
    rows.push_back({accuracy_of(row), number(row.values.peak()), error_of(row), title(row.site), place(row.site)});
  add_table(lines, "Inner tensors:", rows);
  std::ranges::sort(tensors, std::greater{}, &TensorComparison::fall_db);
  rows = {{"by", "to", "tensor", "place"}};
  for (const TensorComparison& row : tensors) {
    if (rows.size() <= kRanked && row.fall_db > kNotableFallDb)
      rows.push_back({fmt::format("{:.1f} dB", row.fall_db), accuracy_of(row), title(row.site), place(row.site)});
  }
  add_table(lines, "Where accuracy falls most:", rows);
}

}  // namespace

std::vector<std::string> to_lines(const Comparison& comparison) {
  std::vector<std::string> lines;
  add_tensors(comparison.tensors, lines);
  std::vector<TensorComparison> layers = comparison.tensors;
  std::erase_if(layers, [](const TensorComparison& row) { return !row.layer; });
  add_layers(std::move(layers), lines);

  Table rows{{"accuracy", "peak", "largest error", "output"}};
  for (const TensorComparison& row : comparison.outputs)
    rows.push_back({accuracy_of(row), number(row.values.peak()), error_of(row), row.site.name});
  add_table(lines, "Outputs:", rows);
  lines.emplace_back();
  if (!comparison.unmatched.empty())
    add_paragraph(lines, "Without a counterpart: " + quoted_list(comparison.unmatched), 0);
  lines.push_back(fmt::format("{} against {}, over {}.", comparison.tested, comparison.reference,
                              counted(comparison.input_sets, "input set")));
  return lines;
}

}  // namespace milrun::diagnose
