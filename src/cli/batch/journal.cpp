#include "cli/batch/journal.h"

#include <sys/stat.h>

#include <algorithm>
#include <charconv>

#include "core/error.h"

namespace milrun::cli {
namespace {

constexpr mode_t kPrivate = S_IRUSR | S_IWUSR;
constexpr size_t kLongestHead = 128;

/// The first line of a record.
struct Head {
  std::string key;
  size_t length = 0;
  size_t value_size = 0;
};

std::optional<Head> parse_head(std::string_view text) {
  const size_t space = text.find(' ');
  const size_t line_end = text.find('\n');
  if (line_end == std::string_view::npos || space > line_end) return std::nullopt;
  Head head{std::string(text.substr(0, space)), line_end + 1};
  if (std::from_chars(&text[space + 1], &text[line_end], head.value_size).ptr != &text[line_end]) return std::nullopt;
  return head;
}

}  // namespace

Journal::Journal(const std::filesystem::path& output, bool start_afresh)
    : file_(output, "rows", LockedFile::IfHeld::kFail, kPrivate) {
  // An existing file may have a wider mode. On a file system without modes this fails, which is harmless.
  fchmod(file_.descriptor(), kPrivate);
  if (!start_afresh) read_index();
  start_ = end_;
  truncate_to(end_);
}

// A run that was killed may have left a part of its last record.
void Journal::read_index() {
  const Position size = lseek(file_.descriptor(), 0, SEEK_END);
  while (const std::optional<Head> head = parse_head(read(end_, kLongestHead))) {
    if (head->value_size >= size - end_ - head->length) break;
    const auto last = static_cast<Position>(end_ + head->length + head->value_size);
    if (read(last, 1) != "\n") break;
    index_.emplace_back(std::hash<std::string_view>()(head->key), std::exchange(end_, last + 1));
  }
  std::ranges::sort(index_);
}

std::string Journal::read(Position position, size_t most) const {
  std::string bytes(most, '\0');
  const ssize_t count = pread(file_.descriptor(), bytes.data(), most, position);
  if (count < 0) file_.fail_to_write();
  bytes.resize(count);
  return bytes;
}

std::optional<Journal::Position> Journal::find(std::string_view key) const {
  const size_t hash = std::hash<std::string_view>()(key);
  for (auto entry = std::ranges::lower_bound(index_, std::pair(hash, Position{0}));
       entry != index_.end() && entry->first == hash; ++entry) {
    if (read(entry->second, key.size() + 1) == fmt::format("{} ", key)) return entry->second;
  }
  return std::nullopt;
}

Journal::Position Journal::add(std::string_view key, std::string_view value) {
  const std::string record = fmt::format("{} {}\n{}\n", key, value.size(), value);
  for (size_t written = 0; written < record.size();) {
    const ssize_t count = pwrite(file_.descriptor(), record.data() + written, record.size() - written, end_ + written);
    if (count < 0) file_.fail_to_write();
    written += count;
  }
  return std::exchange(end_, end_ + std::ssize(record));
}

std::string Journal::value_at(Position position) const {
  const std::optional<Head> head = parse_head(read(position, kLongestHead));
  std::string value = head ? read(position + static_cast<Position>(head->length), head->value_size) : "";
  if (!head || value.size() < head->value_size) fail_environment("{} was changed while in use", file_.path().string());
  return value;
}

void Journal::truncate_to(Position size) {
  if (ftruncate(file_.descriptor(), size) != 0) file_.fail_to_write();
}

}  // namespace milrun::cli
