// The commands, and what the command line tells them. Each throws Error if it fails.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "cli/mark.h"
#include "milrun/model.h"

namespace milrun::cli {

/// What `run` and `bench` share.
struct CallArguments {
  std::string model;
  Options options;
  std::vector<std::string> inputs;  ///< Each as given after -i.
  std::map<std::string, std::vector<std::int64_t>> shapes;
  bool random_inputs = false;
  bool resize = false;
  std::string state_file;
};

struct RunArguments : CallArguments {
  std::string output_folder;
  bool overwrite = false;
};

struct BenchArguments : CallArguments {
  bool profile = false;
  double seconds = 2;
  int runs = 0;  ///< If not 0, it replaces `seconds`.
  bool json = false;
};

struct InspectArguments {
  std::string model;
  std::string function;
  bool json = false;
};

struct ExecArguments {
  std::vector<std::string> command;
  std::string precision;  ///< Empty leaves it to the environment.
  int threads = 0;        ///< So does 0.
};

void run(const RunArguments& arguments, const Job& job);
void bench(const BenchArguments& arguments);
void inspect(const InspectArguments& arguments);
[[noreturn]] void exec(ExecArguments arguments);

}  // namespace milrun::cli
