#include "diagnose/compare/comparison.h"

#include <algorithm>
#include <tuple>

#include "diagnose/compare/comparison_text.h"
#include "diagnose/report_text.h"

namespace milrun::diagnose {

std::optional<Difference> TensorComparison::add(const TensorRef& reference, const TensorRef& tested) {
  std::vector<int64_t> sizes[] = {reference.shape.to_vector(), tested.shape.to_vector()};
  for (std::vector<int64_t>& shape : sizes) std::erase(shape, 1);
  if (sizes[0] != sizes[1]) {
    if (mismatch.empty()) mismatch = fmt::format("shapes {} and {}", reference.shape, tested.shape);
    return std::nullopt;
  }
  const Difference difference = measure(reference, tested);
  values.merge(difference);
  return difference;
}

// An empty optional compares as less than any number, so what has no figure counts as the worst.

const OutputComparison* Candidate::least_accurate() const {
  const OutputComparison* least = nullptr;
  for (const OutputComparison& output : outputs) {
    if (output.holds_choices || (output.values.count == 0 && output.mismatch.empty())) continue;
    if (least == nullptr || output.snr_db() < least->snr_db()) least = &output;
  }
  return least;
}

std::optional<double> Candidate::snr_db() const {
  const OutputComparison* output = least_accurate();
  return output != nullptr ? output->snr_db() : std::nullopt;
}

std::optional<double> Candidate::cosine() const {
  if (!snr_db()) return std::nullopt;
  double least = 1;
  for (const OutputComparison& output : outputs) least = std::min(least, output.cosine.value_or(1));
  return least;
}

Share Candidate::agreement() const {
  Share least;
  for (const OutputComparison& output : outputs) {
    if (output.agreement.total > 0 && (least.total == 0 || output.agreement.fraction() < least.fraction()))
      least = output.agreement;
  }
  return least;
}

std::optional<WorstSample> Candidate::worst() const {
  std::optional<WorstSample> worst;
  const bool has_snr = least_accurate() != nullptr;
  const auto rank = [](const WorstSample& sample) { return std::tuple(sample.snr_db, sample.agreement.value_or(1)); };
  for (const OutputComparison& output : outputs) {
    if (!output.worst || (output.holds_choices && has_snr)) continue;
    if (!worst || rank(*output.worst) < rank(*worst)) worst = output.worst;
  }
  return worst;
}

size_t Comparison::count_failed() const {
  return std::ranges::count_if(candidates, [](const Candidate& candidate) { return !candidate.failures.empty(); });
}

std::vector<std::string> judge(const Candidate& candidate, const Comparison& comparison) {
  std::vector<std::string> failures;
  if (!comparison.has_limits()) return failures;
  for (const std::string& name : candidate.missing) failures.push_back(fmt::format("it has no output '{}'", name));
  for (const OutputComparison& output : candidate.outputs) {
    // A detector's agreement counts the boxes that one side lacks.
    if (!output.mismatch.empty() && (!output.holds_boxes || comparison.min_snr_db)) {
      failures.push_back(fmt::format("its output '{}' does not match: {}", output.site.name, output.mismatch));
    } else if (!output.values.snr_db()) {
      failures.push_back(fmt::format("its output '{}' {}", output.site.name, accuracy(output.values)));
    }
  }
  if (const std::optional<double> least = comparison.min_snr_db) {
    const OutputComparison* output = candidate.least_accurate();
    if (output == nullptr) {
      failures.emplace_back("it has no output whose accuracy in dB can be measured");
    } else if (output->snr_db() && output->snr_db() < least) {
      failures.push_back(fmt::format("its output '{}' has {:.2f} dB, which is below {:g} dB", output->site.name,
                                     *output->snr_db(), *least));
    }
  }
  if (const std::optional<double> least = comparison.min_agreement) {
    // In floats, 99.9 / 100 is a little more than 999 / 1000.
    constexpr double kRounding = 1e-14;
    const Share agreement = candidate.agreement();
    if (agreement.total == 0) {
      failures.emplace_back("it gives no classes and no boxes, so its agreement cannot be measured");
    } else if (agreement.fraction() < *least - kRounding) {
      failures.push_back(fmt::format("it agrees in {} of {}, or {}, which is below {:g}%", agreement.hits,
                                     agreement.total, percent(agreement), 100 * *least));
    }
  }
  return failures;
}

}  // namespace milrun::diagnose
