#include "formats/model_file.h"

#include "formats/bundle.h"
#include "formats/mil_parser.h"
#include "formats/weight_file.h"

namespace milrun::formats {

ModelFile read_model(const std::filesystem::path& path) {
  std::error_code error;
  const bool is_folder = std::filesystem::is_directory(path, error);
  const auto bundle = open_folder(is_folder ? path : path.parent_path());
  const std::string name = is_folder ? "model.mil" : path.filename().string();
  return {parse_mil(bundle->open(name, "the program").text(), bundle->name_of(name)), weight_files(bundle, "")};
}

}  // namespace milrun::formats
