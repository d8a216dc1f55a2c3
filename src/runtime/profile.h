#pragma once

#include <chrono>
#include <string>
#include <vector>

#include "runtime/observer.h"

namespace milrun::runtime {

/// Totals over all the times that one step ran.
struct StepProfile {
  std::string kind;
  std::string name;
  std::string shapes;  ///< Of its larger operands and its result, when it first ran.
  int line = 0;
  double seconds = 0;
  double flops = 0;  ///< Of the products as written, whatever the kernel skips.
  double bytes = 0;  ///< Of its operands as they are stored, and its results.
};

/// Times the steps that one model runs on this thread while it exists.
class Profiler : public Observer {
 public:
  bool reads_operands() const override { return false; }
  void before(const Step& step) override;
  void after(const Plan& plan, const Step& step, const ops::Operand* table) override;

  /// In the order they first ran.
  const std::vector<StepProfile>& steps() const { return steps_; }

 private:
  std::chrono::steady_clock::time_point start_;
  std::vector<StepProfile> steps_;
  std::vector<int> positions_;  ///< In `steps_`, by Step::index.
};

}  // namespace milrun::runtime
