#include "server/work_queue.h"

#include <utility>

#include "core/cpu_claim.h"
#include "core/start_thread.h"

namespace milrun::server {

WorkQueue::WorkQueue(int workers, size_t max_waiting) : capacity_(workers + max_waiting) {
  for (int i = 0; i < workers; ++i)
    workers_.push_back(start_thread<std::jthread>([this](const std::stop_token& stop) { work(stop); }));
}

bool WorkQueue::push(Job job) {
  {
    const std::lock_guard lock(mutex_);
    if (waiting_.size() + running_ >= capacity_) return false;
    waiting_.push_back(std::move(job));
  }
  has_job_.notify_one();
  return true;
}

bool WorkQueue::withdraw(const Request& request) {
  const std::lock_guard lock(mutex_);
  return std::erase_if(waiting_, [&](const Job& job) { return job.request == &request; }) > 0;
}

WorkQueue::Load WorkQueue::load() const {
  const std::lock_guard lock(mutex_);
  return {waiting_.size(), running_};
}

void WorkQueue::work(const std::stop_token& stop) {
  for (;;) {
    std::unique_lock lock(mutex_);
    if (!has_job_.wait(lock, stop, [&] { return !waiting_.empty(); })) return;
    const Job job = std::move(waiting_.front());
    waiting_.pop_front();
    ++running_;
    lock.unlock();

    const CpuClaim claim;
    Response response = job.work();
    // The count drops before the reply goes out. Otherwise a client's next request could find the queue still full.
    lock.lock();
    --running_;
    lock.unlock();
    job.reply(std::move(response));
  }
}

}  // namespace milrun::server
