// Where every pipeline gets its tokenizer.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tasks/hub/resolve.h"
#include "tasks/tokenizer/tokenizer.h"

namespace milrun::tasks {

/// A file or a folder, on disk or named with "hf:".
Tokenizer open_tokenizer(const std::string& name, std::string_view tokenizer_class = "");

struct TokenizerSearch {
  std::string given;                            ///< The user's --tokenizer. If set, nothing else is tried.
  ModelFolder bundle;                           ///< One model, or a folder of them.
  std::map<std::string, std::string> metadata;  ///< The model's.
  std::string repository;                       ///< "OWNER/REPO", for when the bundle names none that can be had.
  std::string tokenizer_class;                  ///< Replaces the one that the files name.
};

/// The given one; else one beside the bundle; else that of the repository which the metadata, the bundle's config.json
/// or the caller names. If there is none, the error names the file that is needed.
Tokenizer find_tokenizer(const TokenizerSearch& search);

/// The same, and the folder that it came from, which may hold the model's configuration too.
std::pair<Tokenizer, ModelFolder> locate_tokenizer(const TokenizerSearch& search);

/// The file of a folder that holds a vocabulary, by its path in there. Empty if there is none.
std::string tokenizer_file_in(const ModelFolder& folder);

/// The folders that count as beside a bundle, nearest first: its own, the one that a model lies in, and on the Hub all
/// those above.
std::vector<ModelFolder> folders_beside(const ModelFolder& bundle);

}  // namespace milrun::tasks
