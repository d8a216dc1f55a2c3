// Items from arguments and folders.
#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>

#include "cli/lists/item_list.h"
#include "cli/lists/text_file.h"
#include "cli/outputs/job.h"
#include "cli/outputs/marks.h"
#include "cli/outputs/print.h"
#include "core/ascii.h"
#include "core/error.h"
#include "tasks/find_files.h"
#include "tasks/tokenizer/unicode.h"

namespace milrun::cli {
namespace {

namespace fs = std::filesystem;
using tasks::files_in;
using tasks::Found;

bool is_folder(const fs::path& path) {
  std::error_code error;
  return fs::is_directory(path, error);
}

void print_note(const std::string& note) { print_message("note", note); }

/// A list of `count` items, each made when it is read.
ItemList list_of(std::vector<std::string> columns, size_t count, std::function<Item(size_t)> item_at) {
  const auto shared = std::make_shared<const decltype(item_at)>(std::move(item_at));
  return {std::move(columns), count, [shared, count, next = size_t{0}]() mutable {
            return next < count ? std::optional((*shared)(next++)) : std::nullopt;
          }};
}

ItemList list_of_files(std::vector<Found> files) {
  const size_t count = files.size();
  return list_of({"path"}, count, [files = std::move(files)](size_t index) {
    const auto& [path, problem] = files[index];
    return Item{shown_name(path), {path}, {{path}}, problem};
  });
}

/// An earlier run may have drawn among the photos. A folder that holds nothing else was named for the pictures' sake.
std::vector<Found> without_drawings(std::vector<Found> files) {
  const auto is_drawn = [](const Found& file) { return is_drawing(file.path); };
  if (std::ranges::all_of(files, is_drawn)) return files;
  if (const size_t count = std::erase_if(files, is_drawn); count > 0)
    print_note(fmt::format("left out the pictures that --draw made, {} in all", count));
  return files;
}

ItemList read_text_folder(const ListOptions& options) {
  ItemList list = list_of_files(files_in(options.path, {".txt"}));
  list.adjust([encoding = options.encoding](Item& item) {
    try {
      if (item.problem.empty()) item.values[0] = trimmed(read_text_file(item.values[0], encoding));
    } catch (const Error& error) {
      item.problem = error.what();
    }
  });
  return list;
}

ItemList list_arguments(const std::vector<std::string>& arguments, const WantedColumns& wanted) {
  const size_t width = wanted.required;
  if (arguments.size() % width != 0)
    fail_input("each item takes {} texts, but there are {} in all", width, arguments.size());
  std::vector<std::string> columns(width);
  for (size_t i = 0; i < width; ++i) columns[i] = wanted.first_name(i);
  return list_of(std::move(columns), arguments.size() / width, [arguments, width](size_t index) {
    Item item{.place = fmt::format("text {}", index * width + 1)};
    for (size_t i = index * width; i < (index + 1) * width; ++i) {
      item.values.push_back(arguments[i]);
      item.cells.push_back({arguments[i]});
    }
    return item;
  });
}

void check_utf8(std::string_view text, bool is_from_file, Item& item) {
  const size_t invalid = tasks::valid_utf8_length(text);
  if (invalid == text.size() || !item.problem.empty()) return;
  item.problem = fmt::format("byte {} of the text (0x{:02x}) is not valid UTF-8{}", invalid + 1,
                             static_cast<unsigned char>(text[invalid]),
                             is_from_file ? "; name the file's encoding, as in --encoding windows-1252" : "");
}

/// A relative path is looked for beside the list, and then in the current folder.
void locate_listed_file(const std::string& list_path, Item& item) {
  std::string& path = item.values[0];
  if (item.problem.empty() && path.empty()) item.problem = "the path is empty";
  if (item.problem.empty() && path.find('\0') != std::string::npos) item.problem = "the path has a NUL character";
  if (!item.problem.empty()) return;
  const fs::path beside = fs::path(list_path).parent_path() / path;
  std::error_code error;
  if (fs::exists(beside, error) || !fs::exists(path, error)) path = beside == "-" ? "./-" : beside;
  item.place = path;
}

void widen_root(fs::path& root, const fs::path& folder) {
  if (root.empty()) root = folder;
  while (std::mismatch(root.begin(), root.end(), folder.begin(), folder.end()).first != root.end())
    root = root.parent_path();
}

}  // namespace

ItemList find_texts(const std::vector<std::string>& arguments, ListOptions options, const WantedColumns& wanted) {
  const bool has_arguments = !arguments.empty() && arguments != std::vector<std::string>{"-"};
  if (!arguments.empty() && !options.path.empty()) fail_input("give the texts as arguments or by --input, not both");
  if (arguments.empty() && options.path.empty() && isatty(STDIN_FILENO) != 0)
    fail_input("there is no text; give it as arguments, by --input FILE, or through a pipe");
  if (options.path.empty()) options.path = "-";
  const bool has_folder = is_folder(options.path);
  if (has_folder && wanted.required > 1)
    fail_input("{}: each item needs {} texts, but a file is one", options.path, wanted.required);
  ItemList list = has_arguments ? list_arguments(arguments, wanted)
                  : has_folder  ? read_text_folder(options)
                                : read_list(options, wanted, print_note);
  if (list.size == 0) fail_input("{} has no items", shown_name(options.path));
  if (std::error_code error; has_arguments && fs::is_regular_file(arguments[0], error))
    print_message("note", fmt::format("'{0}' is taken as a text; to read that file, write -i {0}", arguments[0]));
  list.adjust([has_arguments, has_folder](Item& item) {
    for (const std::string& value : item.values) check_utf8(value, !has_arguments, item);
    if (has_arguments || has_folder) return;
    for (const Cell& cell : item.cells) check_utf8(cell.text, true, item);
  });
  return list;
}

ItemList find_files(const std::vector<std::string>& arguments, const ListOptions& options,
                    const std::vector<std::string>& extensions) {
  if (!arguments.empty() && !options.path.empty()) fail_input("give the files as arguments or by --input, not both");
  if (!options.path.empty() && !is_folder(options.path)) {
    ItemList list = read_list(
        options, {{"path|file|file_name|filename|audio|audio_filepath|image|image_path|photo|filepath"}}, print_note);
    if (list.size == 0) fail_input("{} has no items", shown_name(options.path));
    list.adjust([path = options.path](Item& item) { locate_listed_file(path, item); });
    for (const ItemReader next = list.read(); const std::optional<Item> item = next();) {
      if (item->problem.empty()) widen_root(list.root, absolute_path(item->values[0]).parent_path());
    }
    return list;
  }
  if (arguments.empty() && options.path.empty())
    fail_input("there is no input; name files or folders, or --input LIST");
  if (std::ranges::count(arguments, "-") > 1) fail_input("standard input can be read only once");
  std::vector<Found> files;
  fs::path root;
  for (const std::string& path : arguments.empty() ? std::vector{options.path} : arguments) {
    if (path.empty()) fail_input("one of the paths is empty");
    if (path != "-" && is_folder(path)) {
      std::ranges::move(without_drawings(files_in(path, extensions)), std::back_inserter(files));
      widen_root(root, absolute_path(path));
      continue;
    }
    files.push_back({path});
    if (path != "-") widen_root(root, absolute_path(path).parent_path());
  }
  ItemList list = list_of_files(std::move(files));
  list.root = root;
  return list;
}

}  // namespace milrun::cli
