// What `check` finds. report_text.cpp, report_json.cpp and report_html.cpp give it its three forms.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "diagnose/difference.h"
#include "diagnose/site.h"

namespace milrun::diagnose {

enum class Severity : std::uint8_t {
  kFault,    ///< It makes results wrong.
  kWarning,  ///< It may, with other inputs or once the faults are fixed.
  kNote,     ///< It is usual, and did no harm.
};

struct Finding {
  Severity severity = Severity::kFault;
  /// "overflow", "nan", "underflow", "epsilon", "zero", "constant", "decision", "accuracy" or "failure".
  std::string_view kind;
  Site site;
  std::optional<Site> cause;
  std::string input_set;
  Difference values;
  std::string message;
  std::string remedy;

  /// "overflow in pow 'squares'"
  std::string headline() const;
};

/// One tensor, over all calls.
struct TensorReport {
  Site site;
  DType dtype = DType::kFp32;
  Difference values;
  /// The largest magnitude in fp32, leaving out the large negative values of masks.
  double peak = 0;
  double fall_db = 0;  ///< How much accuracy the tensor's op loses.
};

/// The call in which an output is least accurate.
struct WorstCall {
  std::string input_set;
  Difference values;
};

struct Report {
  std::string model;
  std::string function;
  size_t input_sets = 0;
  /// The faults first, in the program's order.
  std::vector<Finding> findings;
  /// Python that converts the model without the faults. Empty if there are none, or no op is to blame.
  std::vector<std::string> remedy_code;
  std::vector<std::string> ops_to_keep;
  /// Inputs and results of ops that are floats, in the program's order.
  std::vector<TensorReport> tensors;
  std::vector<TensorReport> outputs;
  std::vector<WorstCall> worst_calls;  ///< For each of `outputs`.
  /// Constants that were too small for fp16. The fp32 run reads them too, so no accuracy here shows their error.
  std::vector<Site> lost_constants;
  /// Positions in `tensors`, the worst first.
  std::vector<size_t> least_headroom;
  std::vector<size_t> largest_falls;

  size_t count(Severity severity) const;
  /// "1 fault and 2 warnings in 16 input sets"
  std::string verdict() const;
  /// What the lost constants mean for the accuracies. Empty if there are none.
  std::string shared_loss() const;
};

std::string_view to_string(Severity severity);

std::vector<std::string> to_lines(const Report& report);
std::string to_json(const Report& report);
/// One page that needs no other file and runs no script.
std::string to_html(const Report& report);

}  // namespace milrun::diagnose
