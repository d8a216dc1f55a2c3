// Works through a list on several threads, and delivers the results in the order of the list.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "cli/lists/item_list.h"
#include "tasks/common/progress.h"

namespace milrun::cli {

struct Outcome {
  std::optional<std::string> result;
  std::string failure;  ///< If there is no result.
};

struct ItemCallbacks {
  /// On any of the threads. The second argument takes the part of the item that is done.
  std::function<std::string(const Item&, const std::function<void(double)>&)> work;
  /// For each item in turn. If it throws, all stops.
  std::function<void(const Item&, const Outcome&)> deliver;
  bool prints = false;  ///< Whether `deliver` writes to stdout.
};

struct Failures {
  size_t count = 0;
  std::vector<std::string> unprinted;  ///< They wait for the end of the run, unless there are very many.

  void keep(const std::string& failure, tasks::ProgressBar& bar);
};

std::string progress_label(size_t finished, size_t item_count, const Failures& failures);

/// Works on `jobs` items at once, or on one if that is 0, with a progress bar.
Failures run_items(const ItemList& list, int jobs, const ItemCallbacks& callbacks);

/// Lists the failures and throws, if there are any.
void report_failures(const Failures& failures, size_t item_count);

}  // namespace milrun::cli
