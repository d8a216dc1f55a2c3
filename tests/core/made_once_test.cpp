#include "core/made_once.h"

#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <thread>

namespace milrun {
namespace {

std::atomic<int> makers = 0;
std::atomic<bool> first_maker_may_end = false;

int number_of_maker() {
  const int number = ++makers;
  if (number == 1) first_maker_may_end.wait(false);
  return number;
}

TEST(MadeOnce, AChildThatIsForkedMeanwhileDoesNotWaitAndAllThreadsAgree) {
  int seen_by_first = 0;
  std::thread first([&] { seen_by_first = made_once<number_of_maker>(); });
  while (makers == 0) std::this_thread::yield();
  if (fork() == 0) {
    alarm(30);
    _exit(made_once<number_of_maker>());
  }
  int status = 0;
  wait(&status);
  EXPECT_EQ(status, W_EXITCODE(2, 0));

  EXPECT_EQ(made_once<number_of_maker>(), 2);
  first_maker_may_end = true;
  first_maker_may_end.notify_all();
  first.join();
  EXPECT_EQ(seen_by_first, 2);
  EXPECT_EQ(makers, 2);
}

}  // namespace
}  // namespace milrun
