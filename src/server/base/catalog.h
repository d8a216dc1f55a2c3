// The models that the server was started with. A request can name these, and nothing else.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "server/base/settings.h"

namespace milrun::tasks {
struct Task;
}

namespace milrun::server {

struct Served {
  std::string name;
  std::vector<Model> functions;  ///< The default one first. Empty for a bundle of speech models.
  /// The model as each kind of task that it suits and that has a route. They share its weights.
  std::vector<std::shared_ptr<const tasks::Task>> tasks;
  bool task_failed = false;  ///< The model looked like such a kind, but could not be opened as one.

  /// Null if it is not open as that kind.
  template <class Kind>
  const Kind* task() const {
    for (const auto& each : tasks) {
      if (const auto* found = dynamic_cast<const Kind*>(each.get())) return found;
    }
    return nullptr;
  }
};

class Catalog {
 public:
  explicit Catalog(const Settings& settings);

  const std::vector<Served>& all() const { return served_; }
  /// Throws Refusal if there is none of that name.
  const Served& at(std::string_view name) const;

  /// A message for a client: it has the models' names where it had their paths.
  std::string without_paths(std::string message) const;

 private:
  Served open(const ModelSource& source, const Settings& settings);

  std::vector<Served> served_;
  std::vector<std::pair<std::string, std::string>> names_of_paths_;
};

}  // namespace milrun::server
