// Lets a batch that writes one file be resumed. A record is "KEY SIZE\nVALUE\n", and records are only appended.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "cli/outputs/locked_file.h"

namespace milrun::cli {

/// The finished rows of an output that is not yet whole, in a hidden file that only its owner can read. One process at
/// a time may hold it, and one thread at a time may change it, while others read.
class Journal {
 public:
  /// Where a record starts.
  using Position = std::int64_t;

  Journal(const std::filesystem::path& output, bool start_afresh);

  /// The record that an earlier run left under a key, which has no white space.
  std::optional<Position> find(std::string_view key) const;
  Position add(std::string_view key, std::string_view value);
  std::string value_at(Position position) const;
  /// Drops what this run has added.
  void undo() { truncate_to(start_); }
  void discard() { truncate_to(0); }

 private:
  void read_index();
  void truncate_to(Position size);
  std::string read(Position position, size_t most) const;

  LockedFile file_;
  /// The hash of each key of the earlier runs, sorted.
  std::vector<std::pair<size_t, Position>> index_;
  Position start_ = 0;
  Position end_ = 0;
};

}  // namespace milrun::cli
