#include "formats/model_location.h"

#include <algorithm>
#include <set>

#include "core/model_search.h"
#include "core/other_formats.h"
#include "core/place.h"
#include "formats/json_files.h"
#include "formats/protobuf.h"
#include "formats/zip.h"

namespace milrun::formats {
namespace {

namespace fs = std::filesystem;
using BundlePtr = std::shared_ptr<const Bundle>;

constexpr std::string_view kForms =
    "a .mlmodelc or .mlpackage folder, a .mil or .mlmodel file, or a zip archive of one";

/// It starts with a version, as a Core ML model does. But it has a graph and opsets, under numbers that Core ML leaves
/// free.
bool is_onnx(std::string_view file) {
  constexpr int kGraphField = 7;
  constexpr int kOpsetsField = 8;
  try {
    const ProtoMessage model(file);
    return model.has(kGraphField) && model.has(kOpsetsField);
  } catch (const Error&) {
    return false;  // The reader of models reports the damage.
  }
}

void refuse_other_format(const std::string& name) {
  if (const std::string_view format = other_format_of(name); !format.empty()) fail("{} is {}", name, format);
}

/// A .mil or .mlmodel file. One with another name is known by its first bytes.
ModelLocation locate_file(const BundlePtr& bundle, const std::string& path) {
  constexpr char kVersionField = 0x08;
  const SharedBytes file = bundle->open(path, "the model");
  refuse_other_format(bundle->name_of(path));
  if (file.text().starts_with(kVersionField) && is_onnx(file.text()))
    fail("{} is {}", bundle->name_of(path), kOnnxModel);
  const std::string folder = path.substr(0, path.rfind('/') + 1);
  if (!path.ends_with(".mil") && (path.ends_with(".mlmodel") || file.text().starts_with(kVersionField))) {
    return {ModelLocation::kProtobuf, bundle, folder, path, file};
  }
  if (path.ends_with(".mil") || file.text().substr(0, 64).find("program") != std::string_view::npos) {
    return {ModelLocation::kText, bundle, folder, path, file};
  }
  fail("{} is not a Core ML model; milrun opens {}", bundle->name_of(path), kForms);
}

ModelLocation locate_in_folder(const BundlePtr& bundle, const std::string& folder) {
  if (is_compiled_model(*bundle, folder)) return {ModelLocation::kCompiled, bundle, folder};
  const std::string manifest = folder + kManifestFile;
  const SharedBytes file = bundle->open(manifest, "the manifest");
  std::string root;
  at_place(bundle->name_of(manifest), [&] {
    root = folder + root_model_path(file.text());
    if (!bundle->has(root)) fail("the model that it names, {}, is missing", bundle->name_of(root));
  });
  return locate_file(bundle, root);
}

/// The outermost folders and files of an archive that are models. A folder's path ends in "/".
std::vector<std::string> models_in(const ZipArchive& archive) {
  std::set<std::string> models;
  for (const std::string& path : archive.paths()) {
    size_t length = 0;
    while (length != std::string::npos && !is_model_folder(archive, path.substr(0, length))) {
      length = path.find('/', length);
      if (length != std::string::npos) ++length;
    }
    if (length != std::string::npos || has_model_extension(path)) models.insert(path.substr(0, length));
  }
  return {models.begin(), models.end()};
}

/// `inside` chooses among several models, and may be empty.
ModelLocation locate_in_zip(const fs::path& path, const std::string& inside) {
  const auto archive = std::make_shared<const ZipArchive>(map_file(path), path.string());
  std::vector<std::string> models = models_in(*archive);
  if (models.empty()) {
    refuse_other_format(path.string());
    for (const std::string& file : archive->paths()) refuse_other_format(archive->name_of(file));
    fail("{} holds no Core ML model; milrun opens {}", path.string(), kForms);
  }
  const auto chosen = std::ranges::find_if(models, [&](const std::string& model) {
    return inside.empty() ? models.size() == 1 : without_slash(model) == inside;
  });
  if (chosen == models.end()) {
    fail("{} holds {}; name one, as in {}", path.string(), quoted_list(models), archive->name_of(models[0]));
  }
  return chosen->empty() || chosen->ends_with('/') ? locate_in_folder(archive, *chosen) : locate_file(archive, *chosen);
}

[[noreturn]] void refuse_folder(const fs::path& path) {
  refuse_other_format(path.string());
  std::vector<std::string> models;
  std::set<fs::path> others;
  std::error_code error;
  for (fs::directory_iterator entry(path, error), end; !error && entry != end; entry.increment(error)) {
    if (has_model_extension(entry->path().string())) models.push_back(entry->path().filename().string());
    if (!other_format_of(entry->path().string()).empty()) others.insert(entry->path());
  }
  if (models.empty() && !others.empty()) refuse_other_format(others.begin()->string());
  std::ranges::sort(models);
  fail("{} is not a model: it has neither model.mil nor {}{}", path.string(), kManifestFile,
       models.empty() ? "" : fmt::format(". Name one of the models in it: {}", quoted_list(models)));
}

}  // namespace

bool is_compiled_model(const Bundle& bundle, const std::string& folder) {
  return bundle.has(folder + kProgramFile) || bundle.has(folder + kArchiveFile) ||
         bundle.has(folder + kNeuralNetworkFile);
}

bool is_model_folder(const Bundle& bundle, const std::string& folder) {
  return is_compiled_model(bundle, folder) || bundle.has(folder + kManifestFile);
}

ModelLocation locate_model(const fs::path& path) {
  if (path.empty()) fail_input("the model's path is empty");
  const fs::path model = without_slash(path.string());
  std::error_code error;
  if (fs::is_directory(model, error)) {
    const BundlePtr folder = open_folder(model);
    if (is_model_folder(*folder, "")) return locate_in_folder(folder, "");
    const fs::path inside = model_in_folder(model);
    if (inside == model) refuse_folder(model);
    return locate_model(inside);
  }
  for (fs::path file = model; file.has_relative_path(); file = file.parent_path()) {
    if (fs::is_regular_file(file, error) && is_zip(map_file(file).text())) {
      return locate_in_zip(file, file == model ? "" : model.lexically_relative(file).string());
    }
  }
  return locate_file(open_folder(model.parent_path()), model.filename().string());
}

}  // namespace milrun::formats
