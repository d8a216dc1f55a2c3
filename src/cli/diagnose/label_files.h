// The labels of a data set, from an array, a list's column, or a file of their own.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cli/diagnose/data_set.h"
#include "formats/npy_rows.h"

namespace milrun::cli {

/// Whether a column or an array of that name usually holds labels.
bool is_label_name(const std::string& name);

std::vector<std::string> labels_in_array(formats::NpyRows& array, const std::string& path);

/// The one that `chosen` names, or else a usual one, or else the second of two without a header.
std::optional<size_t> find_label_column(const ItemList& list, const ListOptions& options, const std::string& chosen);
/// Empty for JSON's null.
std::string label_in(const Cell& cell);

/// From a .npy or .npz file, lines or a table, in the order of the samples. A table that also names photos may have any
/// order.
diagnose::Labels read_labels(const std::string& path, const DataSetArguments& arguments, const DataSet& data);

}  // namespace milrun::cli
