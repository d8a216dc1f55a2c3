// --state FILE.npz: one array per state tensor, and the model's fingerprint in the archive's comment.
#pragma once

#include <optional>

#include "cli/call_setup.h"
#include "cli/outputs/locked_file.h"
#include "core/staged_files.h"

namespace milrun::cli {

class StateFile {
 public:
  enum class Use : std::uint8_t { kRead, kUpdate };

  /// Reads the file, if one is named and exists. It throws if that does not belong to the model. With kUpdate, it holds
  /// a lock for as long as it lives, so that commands which update one file take turns.
  StateFile(const Model& model, const CallArguments& arguments, Use use = Use::kRead);

  bool exists() const { return saved_.has_value(); }

  /// Sets `state` to what the file holds, or to zeros.
  void restore(State& state) const;

  /// Adds the file's new contents to `files`, if one is named.
  void stage(const State& state, StagedFiles& files) const;

 private:
  std::string path_;
  std::string stamp_;
  std::optional<LockedFile> lock_;
  std::optional<TensorMap> saved_;
};

}  // namespace milrun::cli
