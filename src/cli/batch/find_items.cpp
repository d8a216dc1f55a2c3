// Items from arguments and folders.
#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <map>
#include <set>

#include "cli/batch/item_list.h"
#include "cli/batch/text_file.h"
#include "cli/print.h"
#include "core/ascii.h"
#include "core/error.h"
#include "tasks/tokenizer/unicode.h"

namespace milrun::cli {
namespace {

namespace fs = std::filesystem;

bool is_folder(const fs::path& path) {
  std::error_code error;
  return fs::is_directory(path, error);
}

Item file_item(const std::string& path) { return {.place = shown_name(path), .values = {path}, .cells = {{path}}}; }

/// `above` holds the folders that lead here, so that a link to one of them is not followed for ever.
void search(const fs::path& folder, const std::vector<std::string>& extensions, std::set<fs::path> above,
            std::map<fs::path, int>& visits, std::vector<Item>& items) {
  // With two links from each folder to the next, the paths double at every depth.
  constexpr int kMostVisits = 100;
  std::error_code error;
  const fs::path real = fs::canonical(folder, error);
  if (!above.insert(real).second) return;
  if (!error && ++visits[real] > kMostVisits)
    fail_input("links lead to {} by more than {} paths", real.string(), kMostVisits);
  std::set<fs::path> paths;
  for (fs::directory_iterator entry(folder, error); !error && entry != fs::directory_iterator(); entry.increment(error))
    paths.insert(entry->path());
  if (error) items.emplace_back(file_item(folder)).problem = "cannot read this folder: " + error.message();
  for (const fs::path& path : paths) {
    if (path.filename().string().starts_with('.') || path.filename() == "__MACOSX") continue;
    if (is_folder(path)) {
      search(path, extensions, above, visits, items);
    } else if (std::ranges::count(extensions, lower_case(path.extension().string())) > 0) {
      Item& item = items.emplace_back(file_item(path));
      if (fs::is_other(path, error)) item.problem = "it is a pipe or a device, which is read only if it is named";
    }
  }
}

std::vector<Item> files_in(const std::string& folder, const std::vector<std::string>& extensions) {
  std::vector<Item> items;
  std::map<fs::path, int> visits;
  search(folder, extensions, {}, visits, items);
  if (items.empty()) {
    items.emplace_back(file_item(folder)).problem =
        fmt::format("no file in this folder ends in {}", fmt::join(extensions, ", "));
  }
  return items;
}

ItemList read_text_folder(const ListOptions& options) {
  ItemList list{.columns = {"path"}, .items = files_in(options.path, {".txt"})};
  for (Item& item : list.items) {
    try {
      if (item.problem.empty()) item.values[0] = trimmed(read_text_file(item.values[0], options.encoding));
    } catch (const Error& error) {
      item.problem = error.what();
    }
  }
  return list;
}

ItemList list_arguments(const std::vector<std::string>& arguments, const WantedColumns& wanted) {
  if (arguments.size() % wanted.required != 0)
    fail_input("each item takes {} texts, but there are {} in all", wanted.required, arguments.size());
  ItemList list;
  for (size_t i = 0; i < wanted.required; ++i) list.columns.push_back(wanted.first_name(i));
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (i % wanted.required == 0) list.items.push_back({.place = fmt::format("text {}", i + 1)});
    list.items.back().values.push_back(arguments[i]);
    list.items.back().cells.push_back({arguments[i]});
  }
  return list;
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

fs::path absolute_path(const fs::path& path) { return (fs::absolute(path) / "").lexically_normal().parent_path(); }

ItemList find_texts(const std::vector<std::string>& arguments, ListOptions options, const WantedColumns& wanted) {
  const bool has_arguments = !arguments.empty() && arguments != std::vector<std::string>{"-"};
  if (!arguments.empty() && !options.path.empty()) fail_input("give the texts as arguments or by --input, not both");
  if (arguments.empty() && options.path.empty() && isatty(STDIN_FILENO) != 0)
    fail_input("there is no text; give it as arguments, by --input FILE, or through a pipe");
  if (options.path.empty()) options.path = "-";
  ItemList list = has_arguments             ? list_arguments(arguments, wanted)
                  : is_folder(options.path) ? read_text_folder(options)
                                            : read_list(options, wanted);
  if (list.items.empty()) fail_input("{} has no items", shown_name(options.path));
  if (std::error_code error; has_arguments && fs::is_regular_file(arguments[0], error))
    print_message("note", fmt::format("'{0}' is taken as a text; to read that file, write -i {0}", arguments[0]));
  if (list.items[0].values.size() < wanted.required)
    fail_input("{}: each item needs {} texts, but a file is one", options.path, wanted.required);
  for (Item& item : list.items) {
    for (const std::string& value : item.values) check_utf8(value, !has_arguments, item);
    if (has_arguments || is_folder(options.path)) continue;
    for (const Cell& cell : item.cells) check_utf8(cell.text, true, item);
  }
  return list;
}

ItemList find_files(const std::vector<std::string>& arguments, const ListOptions& options,
                    const std::vector<std::string>& extensions) {
  if (!arguments.empty() && !options.path.empty()) fail_input("give the files as arguments or by --input, not both");
  ItemList list{.columns = {"path"}};
  if (!options.path.empty() && !is_folder(options.path)) {
    list = read_list(options, {{"path|file|file_name|filename|audio|audio_filepath"}});
    if (list.items.empty()) fail_input("{} has no items", shown_name(options.path));
    for (Item& item : list.items) {
      locate_listed_file(options.path, item);
      if (item.problem.empty()) widen_root(list.root, absolute_path(item.values[0]).parent_path());
    }
    return list;
  }
  if (arguments.empty() && options.path.empty())
    fail_input("there is no input; name files or folders, or --input LIST");
  if (std::ranges::count(arguments, "-") > 1) fail_input("standard input can be read only once");
  for (const std::string& path : arguments.empty() ? std::vector{options.path} : arguments) {
    if (path.empty()) fail_input("one of the paths is empty");
    if (path != "-" && is_folder(path)) {
      std::ranges::move(files_in(path, extensions), std::back_inserter(list.items));
      widen_root(list.root, absolute_path(path));
      continue;
    }
    list.items.push_back(file_item(path));
    if (path != "-") widen_root(list.root, absolute_path(path).parent_path());
  }
  return list;
}

}  // namespace milrun::cli
