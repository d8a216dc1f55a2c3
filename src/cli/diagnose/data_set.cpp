#include "cli/diagnose/data_set.h"

#include <algorithm>

#include "cli/diagnose/array_files.h"
#include "cli/diagnose/sample_sources.h"
#include "tasks/kinds.h"

namespace milrun::cli {
namespace {

/// The sources that give one input, in their order.
struct InputColumn {
  std::vector<size_t> sources;
  std::vector<size_t> starts;  ///< The first sample of each.
  size_t count = 0;

  /// The source of a sample, and the sample's index in it.
  std::pair<size_t, size_t> locate(size_t sample) const {
    sample %= count;
    const size_t position = std::ranges::upper_bound(starts, sample) - starts.begin() - 1;
    return {sources[position], sample - starts[position]};
  }
};

class SampleReader {
 public:
  SampleReader(const Model& model, const CallArguments& arguments, std::vector<SampleSource> sources)
      : model_(model), arguments_(arguments), first_seed_(arguments.options.seed), sources_(std::move(sources)) {
    for (size_t i = 0; i < sources_.size(); ++i) {
      for (const std::string& input : sources_[i].inputs) {
        InputColumn& column = columns_[input];
        column.sources.push_back(i);
        column.starts.push_back(column.count);
        count_ = std::max(count_, column.count += sources_[i].count);
      }
    }
    for (const auto& [name, column] : columns_) {
      if (column.count != 1 && column.count != count_)
        fail_input("input '{}' is given {} times, and there are {} input sets; give it once, or for each", name,
                   column.count, count_);
    }
  }

  size_t count() const { return count_; }

  std::string name(size_t sample) const {
    for (const auto& [input, column] : columns_) {
      const auto [source, index] = column.locate(sample);
      if (column.count == count_) return sources_[source].name(index);
    }
    return "";
  }

  TensorMap read(size_t sample, size_t side) {
    Held held;
    TensorMap inputs;
    for (const auto& [input, column] : columns_) {
      const std::pair<size_t, size_t> place = column.locate(sample);
      held.insert(held_.extract(place));
      if (!held.contains(place)) held[place] = sources_[place.first].read(place.second);
      inputs.set(input, held[place][side % held[place].size()].at(input));
    }
    held_ = std::move(held);
    arguments_.options.seed = first_seed_ + sample;
    return complete_inputs(model_, arguments_, std::move(inputs));
  }

  diagnose::Labels labels() const {
    for (const auto& [input, column] : columns_) {
      diagnose::Labels all;
      for (const size_t i : column.sources) {
        const diagnose::Labels& own = sources_[i].labels;
        if (all.source.empty() && !own.values.empty()) all = {own.source, std::move(all.values), own.are_folders};
        all.values.insert(all.values.end(), own.values.begin(), own.values.end());
        if (own.values.empty()) all.values.resize(all.values.size() + sources_[i].count);
      }
      if (column.count == count_ && !all.source.empty()) return all;
    }
    return {};
  }

 private:
  using Held = std::map<std::pair<size_t, size_t>, std::vector<TensorMap>>;

  const Model& model_;
  CallArguments arguments_;
  std::uint64_t first_seed_;
  std::vector<SampleSource> sources_;
  std::map<std::string, InputColumn> columns_;
  size_t count_ = 1;
  /// What the last sample was made of. The next side needs it too, and so does the next sample if it was given once.
  Held held_;
};

}  // namespace

OptionList data_set_options(DataSetArguments& arguments) {
  OptionList options = tasks::photo_options(arguments.photo, arguments.options) + file_batch_options(arguments.batch);
  const Strings wanted = {"crop-fraction", "interpolation", "draft", "input-format", "column", "no-header", "encoding"};
  std::erase_if(options, [&](const Option& option) { return std::ranges::count(wanted, option.name) == 0; });
  return options;
}

DataSet gather_data_set(const Model& model, const DataSetArguments& arguments, const Strings& sides) {
  SourceFinder finder(model, arguments, sides);
  std::vector<SampleSource> sources;
  for (const std::string& written : arguments.inputs) {
    for (const std::string& argument : expand_sets(written)) sources.push_back(finder.find(argument));
  }
  const auto reader = std::make_shared<SampleReader>(model, arguments, std::move(sources));
  return {{reader->count(), [reader](size_t sample) { return reader->name(sample); },
           [reader](size_t sample, size_t side) { return reader->read(sample, side); }},
          reader->labels(),
          finder.has_photos()};
}

}  // namespace milrun::cli
