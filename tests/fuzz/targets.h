// What the fuzzer does with an input. The test that replays its findings does the same.
#pragma once

#include <string>
#include <string_view>

#include "fuzz/files.h"

namespace milrun::fuzz {

struct Target {
  std::string_view name;
  std::string_view usual_file;
  /// Returns what came of it: results, or the messages of milrun::Error. Any other exception is a finding.
  std::string (*attempt)(const Files& files, Folder& folder);
};

/// Also limits the memory of the process. It throws if there is no target of that name.
const Target& prepare_target(std::string_view name);

/// Reads a program or a description, and writes it in the other forms.
std::string read_model(const Files& files, Folder& folder);
/// Loads and calls a model in several ways. It invents the weights if no file has them.
std::string run_model(const Files& files, Folder& folder);
/// Loads and calls a model that is not an ML Program, which holds its own weights, and then describes, converts or
/// checks it.
std::string run_older_model(const Files& files, Folder& folder);
/// Reads the rows of a table as a model's inputs. The files "column" and "no-header" stand for those options.
std::string read_table(const Files& files, Folder& folder);
/// Decodes an image file, and resizes it.
std::string read_image(const Files& files, Folder& folder);
/// Classifies, embeds, detects and draws one photo with a model and the settings files beside it.
std::string run_photo_tasks(const Files& files, Folder& folder);
/// Reads the start of a recording from memory, and a WAV file through a pipe too. It starts no ffmpeg.
std::string read_audio(const Files& files, Folder& folder);
/// Reads the list of a batch, with several options.
std::string read_items(const Files& files, Folder& folder);
/// The first file has the method and path, and a header on each further line. The others make the body.
std::string answer_request(const Files& files, Folder& folder);

}  // namespace milrun::fuzz
