#include "ops/tensor_list.h"

#include <map>

#include "support/errors.h"
#include "support/property.h"

namespace milrun::ops {
namespace {

using test::Trial;

TEST(TensorList, AWriteLeavesEarlierCopiesAlone) {
  test::check_property([](Trial& /*trial*/) {
    std::vector<std::pair<TensorList, std::map<int64_t, int32_t>>> versions{{{{DType::kInt32, {}}, 1, true}, {{0, 0}}}};
    for (int32_t value = 1; value < 20; ++value) {
      auto [list, contents] = versions[Trial::between(0, std::ssize(versions) - 1)];
      const int64_t index = Trial::between(0, Trial::one_of({2, 70, INT32_MAX - 1}));
      list.write(index, TensorRef::dense(DType::kInt32, {}, &value));
      contents[index] = value;
      contents.emplace(index / 2, 0);
      versions.emplace_back(list, contents);
    }
    for (const auto& [list, contents] : versions) {
      test::require(list.length() == contents.rbegin()->first + 1, "the list ends after its last write");
      for (const auto& [index, value] : contents)
        test::require(*list.read(index).ints() == value, "the elements are equal");
    }
  });
}

TEST(TensorList, ChecksIndicesAndShapes) {
  const float values[] = {1, 2};
  TensorList list({DType::kFp32, {kUnknownDim}}, 2, false);
  EXPECT_ERROR(list.read(0), "before anything is written");
  list.write(1, TensorRef::dense(DType::kFp32, {2}, values));
  EXPECT_EQ(to_string(list.read(0).shape), "[2]");
  EXPECT_ERROR(list.read(2), "index 2 is out of range for a list of length 2");
  EXPECT_ERROR(list.write(2, TensorRef::dense(DType::kFp32, {2}, values)), "index 2 is out of range");
  EXPECT_ERROR(list.write(0, TensorRef::dense(DType::kFp32, {1, 2}, values)), "the list holds fp32 [?]");
}

}  // namespace
}  // namespace milrun::ops
