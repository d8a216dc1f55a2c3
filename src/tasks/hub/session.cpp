#include "tasks/hub/session.h"

#include "tasks/hub/repository.h"

namespace milrun::tasks {
namespace {

thread_local HubSession* current_session = nullptr;

}  // namespace

HubSession::HubSession() : outer_(std::exchange(current_session, this)) {}

HubSession::~HubSession() { current_session = outer_; }

std::shared_ptr<const Repository> HubSession::open(const HubName& name, bool has_alternative) {
  if (current_session == nullptr) return std::make_shared<Repository>(name, has_alternative);
  std::shared_ptr<const Repository>& repository = current_session->opened_[{name.repository, name.revision}];
  if (!repository) repository = std::make_shared<Repository>(name, has_alternative);
  return repository;
}

}  // namespace milrun::tasks
