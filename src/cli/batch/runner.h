#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "cli/batch/item_list.h"

namespace milrun::cli {

struct Outcome {
  std::optional<std::string> result;
  std::string failure;  ///< If there is no result.
};

struct ItemSteps {
  /// On any of the threads. The second argument takes the part of the item that is done.
  std::function<std::string(size_t index, const std::function<void(double)>&)> work;
  /// For each item in turn. If it throws, all stops.
  std::function<void(size_t index, const Outcome&)> deliver;
  bool prints = false;  ///< Whether `deliver` writes to stdout.
};

/// Works on `jobs` items at once, with a progress bar. Returns a message for each item that failed.
std::vector<std::string> run_items(const std::vector<Item>& items, int jobs, const ItemSteps& steps);

/// Lists the failures and throws, if there are any.
void report_failures(const std::vector<std::string>& failures, size_t item_count);

/// Writes results to stdout at once. On a terminal, control characters but tabs and line ends are escaped.
void print_results(std::string_view text);

}  // namespace milrun::cli
