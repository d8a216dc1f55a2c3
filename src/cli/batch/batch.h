// Runs a command's work on many items: in parallel, in order, past failures, and without redoing what is finished.
// Make the batch before loading the model, so that a bad list is reported at once.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "cli/lists/item_list.h"
#include "cli/outputs/job.h"
#include "milrun/model.h"
#include "tasks/image/photo.h"

namespace milrun::cli {

struct BatchArguments {
  std::vector<std::string> items;  ///< Texts or paths.
  ListOptions list;
  std::string output;
  std::string format;  ///< Of rows.
  int jobs = 0;        ///< 0 if the option is not given.
  std::string draw;    ///< The folder for pictures, if any.
  bool overwrite = false;
  bool skip_existing = false;
};

/// The positional argument, which must follow the model's.
tasks::Option items_argument(BatchArguments& arguments, std::string_view name, std::string help);
/// -i, --input-format, --column, --no-header, --encoding, -o, --jobs, --overwrite and --skip-existing.
tasks::OptionList file_batch_options(BatchArguments& arguments);
/// The same without the last, and with --format and --json. `has_coco` adds that format.
tasks::OptionList row_batch_options(BatchArguments& arguments, bool has_coco = false);

/// An input's path under a folder of outputs. It keeps its extension, so that a.wav and a.mp3 do not share an output.
std::string mirrored_name(const std::string& path, const std::filesystem::path& root);
/// Makes the folder, and throws unless it can be written to.
void prepare_folder(const std::string& folder);
/// The job, with this one file as its source.
Job job_on_file(Job job, const std::string& path);

struct FileItem {
  std::string path;            ///< "-" is standard input.
  bool shares_stdout = false;  ///< Other items are printed too, so JSON should be one line that names the file.
  /// May be told how much of this item is done, from 0 to 1.
  std::function<void(double)> progress;
};

/// Files in, and for each one file out per format: under -o DIR, or else on stdout.
class FileBatch {
 public:
  /// Folders are searched for `extensions`, such as ".wav". `formats` are the outputs' extensions, such as "srt".
  FileBatch(BatchArguments arguments, const std::vector<std::string>& extensions, std::vector<std::string> formats);

  /// `work` returns the whole contents of each output, in the order of `formats`. It is called on up to --jobs threads
  /// at once. If it throws for any item, the others go on; at the end the failures are listed and Error is thrown.
  /// Load the model first, since the files that have been mapped by now count as its version.
  void run(Job batch_job, const std::function<std::vector<std::string>(const FileItem&)>& work) const;

 private:
  BatchArguments arguments_;
  std::vector<std::string> formats_;
  ItemList list_;
};

/// In JSON an object; in CSV one column for each, named FIELD.NAME.
using NamedNumbers = std::vector<std::pair<std::string, float>>;

/// A value that is in the output's format already: JSON, or cells with the delimiter between them.
struct Written {
  std::string text;
  std::vector<std::string> parts;  ///< For a header: if there are any, the columns are FIELD.PART.
};

struct Field {
  std::string name;
  std::variant<std::string, std::int64_t, float, std::vector<float>, NamedNumbers, Written> value;
};

struct RowResult {
  /// For --format text, without a line end. For --format coco, elements of a JSON array, each after ",\n".
  std::string text;
  std::vector<Field> fields;  ///< For JSONL, CSV and TSV, after the input's own columns. Every row has the same ones.
  /// If there are any, CSV and TSV have a line for each of these, in place of one line of `fields`.
  std::vector<std::vector<Field>> lines;
};

struct PhotoResult {
  RowResult row;
  std::function<tasks::Image(const tasks::Image& photo)> draw;
};

/// Rows in, and one row out for each: in -o FILE, or else on stdout.
class RowBatch {
 public:
  /// Texts: the arguments, or else -i, or else standard input. `columns` are the usual names of the values of an item,
  /// such as {"word|text"} or {"text|premise", "text_pair|hypothesis"}. An item has from `required` values up to one
  /// for each column; the arguments are taken `required` at a time.
  RowBatch(BatchArguments arguments, const std::vector<std::string>& columns, size_t required = 1);
  /// Files, found as FileBatch finds them. An item's one value is its path.
  static RowBatch of_files(BatchArguments arguments, const std::vector<std::string>& extensions);
  /// Decoding a photo takes one thread, and often longer than the model does. So by default this has a job for each of
  /// the threads in `options`, and it leaves there the share of one job. Open the model afterwards.
  static RowBatch of_photos(BatchArguments arguments, Options& options);

  const ItemList& list() const { return list_; }
  const std::string& format() const { return arguments_.format; }
  /// Whether the results go to stdout as text.
  bool prints_text() const;
  bool writes_table() const { return format() == "csv" || format() == "tsv"; }

  /// As FileBatch::run. Texts are valid UTF-8.
  void run(const Job& job, const std::function<RowResult(const std::vector<std::string>& values)>& work) const;
  /// The same, for work that reads an item's other cells too.
  void run(const Job& job, const std::function<RowResult(const Item&)>& work) const;
  /// The same for photos, whose pictures it saves if --draw asks for them.
  void run_on_photos(const Job& job, const std::function<PhotoResult(const Item&, const tasks::Photo&)>& work) const;

 private:
  using Work = std::function<RowResult(const Item&)>;
  using Test = std::function<bool(const Item&)>;

  RowBatch() = default;

  /// A digest of everything in the item that its row depends on.
  std::string key_of(const Item& item) const;
  Origin source() const;
  void print(const Work& work) const;
  /// `lacks_picture` has the work done again for an item whose row is finished.
  void run(const Job& job, const Work& work, const Test& lacks_picture) const;
  void write_file(Job job, const Work& work, const Test& lacks_picture) const;
  void draw_missing(const Work& work, const Test& lacks_picture) const;

  BatchArguments arguments_;
  ItemList list_;
  bool items_are_files_ = false;
};

}  // namespace milrun::cli
