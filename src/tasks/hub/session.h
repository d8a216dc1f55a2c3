#pragma once

#include <map>
#include <memory>
#include <string>
#include <utility>

namespace milrun::tasks {

class Repository;
struct HubName;

/// While one lives, its thread asks the Hub about each revision only once, and so takes all files from one commit.
/// It should last for one job, such as a command or the loading of a pipeline: the next job must see a new commit.
class HubSession {
 public:
  HubSession();
  HubSession(const HubSession&) = delete;
  HubSession& operator=(const HubSession&) = delete;
  ~HubSession();

  /// Through the thread's latest session, if it has one. The arguments are those of Repository.
  static std::shared_ptr<const Repository> open(const HubName& name, bool has_alternative);

 private:
  HubSession* outer_;
  std::map<std::pair<std::string, std::string>, std::shared_ptr<const Repository>> opened_;  ///< By name and revision.
};

}  // namespace milrun::tasks
