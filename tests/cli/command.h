#pragma once

#include <gmock/gmock.h>

#include <string>
#include <vector>

#include "milrun/tensor.h"
#include "support/temp_dir.h"

namespace milrun::test {

struct Outcome {
  int status;
  std::string out;
  std::string err;
};

/// Runs the built command in a folder of its own.
class Command : public TempDir {
 public:
  /// `arguments` go through the shell, after `prefix`, which may set limits.
  Outcome milrun(const std::string& arguments, const std::string& prefix = "") const;

  /// The command must succeed. This returns what it printed.
  std::string output_of(const std::string& arguments) const;
  /// The command must end with that status and a message that has `cause`, print no result, and change no file.
  void expect_failure(const std::string& arguments, const std::string& cause, int status = 1) const;

  void save(const std::string& name, const Tensor& tensor) const;
  void save_npz(const std::string& name, const TensorMap& arrays) const;
  std::string read(const std::string& name) const;
  Tensor load(const std::string& name) const;

 private:
  /// Each file and folder, with its contents.
  std::vector<std::string> snapshot() const;
};

}  // namespace milrun::test
