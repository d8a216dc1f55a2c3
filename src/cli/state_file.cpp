#include "cli/state_file.h"

#include <algorithm>

#include "cli/outputs/print.h"
#include "core/place.h"
#include "core/shape.h"
#include "formats/npy.h"
#include "importers/model_file.h"

namespace milrun::cli {
namespace {

constexpr std::string_view kStampPrefix = "milrun state of model ";

/// Two parts of one network often have states of the same names and shapes, so only their weights tell them apart.
std::string stamp_of(const CallArguments& arguments) {
  importers::ModelFile file = importers::read_model(arguments.model);
  const Options& options = arguments.options;
  if (!options.random_weights) file.weights.bind(file.program);
  return fmt::format("{}{:016x}{}", kStampPrefix, importers::fingerprint(file.program),
                     options.random_weights ? fmt::format(" with random weights {}", options.seed) : "");
}

/// Why the file is of another model; empty if it may be of this one.
std::string mismatch(const formats::Npz& file, const std::vector<Feature>& states, const std::string& stamp) {
  for (const auto& entry : file.arrays) {
    if (std::ranges::find(states, entry.first, &Feature::name) == states.end()) {
      return fmt::format("it has '{}', which is not a state of this one", entry.first);
    }
  }
  for (const Feature& state : states) {
    const Tensor* saved = file.arrays.find(state.name);
    if (saved == nullptr) return fmt::format("it lacks '{}'", state.name);
    if (saved->shape() != state.shape) {
      return fmt::format("its '{}' has shape {}, and this one keeps {}", state.name, to_string(saved->shape()),
                         to_string(state.shape));
    }
  }
  return file.comment.starts_with(kStampPrefix) && file.comment != stamp
             ? "the shapes agree, but the ops or weights differ"
             : "";
}

}  // namespace

StateFile::StateFile(const Model& model, const CallArguments& arguments, Use use) : path_(arguments.state_file) {
  if (path_.empty()) return;
  const std::vector<Feature>& states = model.function().states;
  std::error_code error;
  const auto is_absent = [&] {
    return std::filesystem::status(path_, error).type() == std::filesystem::file_type::not_found;
  };
  if (states.empty() && is_absent()) {
    print_message("note", fmt::format("{} has no state, so --state does nothing", arguments.model));
    path_.clear();
    return;
  }
  stamp_ = stamp_of(arguments);
  if (use == Use::kUpdate) lock_.emplace(path_, "lock", LockedFile::IfHeld::kWait, 0666);
  if (is_absent()) return;
  formats::Npz file = formats::read_npz(path_);
  if (const std::string reason = mismatch(file, states, stamp_); !reason.empty()) {
    fail_input("{} is the state of another model than {}: {}. Name another file, or delete it to start from zeros",
               path_, arguments.model, reason);
  }
  saved_ = std::move(file.arrays);
}

void StateFile::restore(State& state) const {
  if (!saved_) return state.reset();
  at_place(path_, [&] {
    for (const auto& [name, tensor] : *saved_) state.write(name, tensor);
  });
}

void StateFile::stage(const State& state, StagedFiles& files) const {
  if (path_.empty()) return;
  formats::Npz file{{}, stamp_};
  for (const std::string& name : state.names()) file.arrays.set(name, state.read(name));
  files.add(path_, [&](formats::ByteSink write) { formats::write_npz(file, write); });
}

}  // namespace milrun::cli
