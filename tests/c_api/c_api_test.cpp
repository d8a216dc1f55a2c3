#include "milrun/c_api.h"

#include <array>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "core/half.h"
#include "support/errors.h"
#include "support/model_files.h"
#include "support/temp_dir.h"

namespace milrun {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

/// "CODE message", or "" for success.
std::string outcome(milrun_error* error) {
  std::string text = error ? std::to_string(milrun_error_get_code(error)) + " " + milrun_error_get_message(error) : "";
  milrun_error_free(error);
  return text;
}

#define ASSERT_DONE(call) ASSERT_EQ(outcome(call), "")
#define EXPECT_REFUSED(call, text) \
  EXPECT_THAT(outcome(call), testing::AllOf(testing::StartsWith("2 "), HasSubstr(text)))

constexpr const char* kFunctions = R"(program(1.3) {
  func main<ios18>(state<tensor<fp16, [2, 2]>> total, tensor<fp16, [2, 2]> x, tensor<fp16, [?]> gain)
      [CoreML_InputDefaultValues = dict<string, fp32>({{"gain", 1}}),
       FlexibleShapeInformation = tuple<string>((("DefaultShapes", {{"gain", [1]}}), ("RangeDims", {{"gain", [[1, 2]]}})))] {
    tensor<fp16, [2, 2]> old = read_state(input = total);
    tensor<fp16, [2, 2]> scaled = mul(x = x, y = gain);
    tensor<fp16, [2, 2]> y = add(x = old, y = scaled);
    write_state(input = total, data = y);
  } -> (y);
  func negate<ios18>(state<tensor<fp16, [2, 2]>> total) {
    tensor<fp16, [2, 2]> old = read_state(input = total);
    tensor<fp16, [2, 2]> y = mul(x = old, y = fp16(-1));
  } -> (y);
})";

constexpr int64_t kSquare[] = {2, 2};
constexpr milrun_array_layout kFloats{MILRUN_FP32, 2, kSquare, nullptr};

class CApi : public testing::Test {
 protected:
  void SetUp() override {
    ASSERT_DONE(milrun_model_open(path.c_str(), nullptr, &model));
    ASSERT_DONE(milrun_call_create(model, &call));
    ASSERT_DONE(milrun_state_create(model, &state));
    ASSERT_DONE(milrun_call_set_input(call, "x", &kFloats, x.data(), sizeof(x)));
  }

  void TearDown() override {
    milrun_model_free(model);
    milrun_call_free(call);
    milrun_state_free(state);
  }

  /// Moves the fixture to another model, and frees the old one first: the state must not need it.
  void use(milrun_model* other) {
    milrun_model_free(std::exchange(model, other));
    milrun_call_free(call);
    ASSERT_DONE(milrun_call_create(model, &call));
  }

  std::array<float, 4> output(const char* name = "y") const {
    std::array<float, 4> values{};
    EXPECT_EQ(outcome(milrun_call_read_output(call, name, &kFloats, values.data(), sizeof(values))), "");
    return values;
  }

  std::array<float, 4> run(milrun_state* with) {
    EXPECT_EQ(outcome(milrun_call_run(call, with)), "");
    return output();
  }

  test::TempDir folder;
  std::string path = folder.write("model.mil", kFunctions);
  std::array<float, 4> x{1, 2, 3, 4};
  milrun_model* model = nullptr;
  milrun_call* call = nullptr;
  milrun_state* state = nullptr;
};

TEST_F(CApi, DescribesTheModel) {
  EXPECT_STREQ(milrun_model_get_function_name(model, 1), "negate");
  EXPECT_EQ(milrun_model_get_function_name(model, 2), nullptr);
  EXPECT_STREQ(milrun_feature_get_name(milrun_model_get_output(model, 0)), "y");
  EXPECT_STREQ(milrun_feature_get_name(milrun_model_get_state(model, 0)), "total");
  EXPECT_EQ(milrun_model_get_input(model, 2), nullptr);

  const milrun_feature* fixed = milrun_model_get_input(model, 0);
  const milrun_array_layout layout = milrun_feature_get_layout(fixed);
  EXPECT_EQ(layout.dtype, MILRUN_FP16);
  EXPECT_THAT(std::vector(layout.shape, layout.shape + layout.rank), ElementsAre(2, 2));
  int64_t low = 0;
  int64_t high = 0;
  EXPECT_FALSE(milrun_feature_is_optional(fixed) || milrun_feature_get_range(fixed, 0, &low, &high));
  const milrun_feature* gain = milrun_model_get_input(model, 1);
  EXPECT_TRUE(milrun_feature_is_optional(gain) && milrun_feature_get_range(gain, 0, &low, &high));
  EXPECT_EQ(std::pair(low, high), (std::pair<int64_t, int64_t>(1, 2)));
}

TEST_F(CApi, ReadsTheCallersBuffersOnEachRun) {
  EXPECT_THAT(run(state), ElementsAre(1, 2, 3, 4));
  x = {10, 10, 10, 10};
  EXPECT_THAT(run(state), ElementsAre(11, 12, 13, 14));
}

TEST_F(CApi, TakesAndFillsStridedFp16) {
  // Transposed, padded, and at an odd address.
  static constexpr int64_t kStrides[] = {1, 3};
  constexpr milrun_array_layout kLayout{MILRUN_FP16, 2, kSquare, kStrides};
  const auto fp16_bytes = [](auto... values) { return "-" + test::raw_bytes(float_to_half(values)...); };
  std::string buffer = fp16_bytes(1, 3, 99, 2, 4);
  ASSERT_DONE(milrun_call_set_input(call, "x", &kLayout, &buffer[1], 10));
  EXPECT_THAT(run(state), ElementsAre(1, 2, 3, 4));
  run(state);
  ASSERT_DONE(milrun_call_read_output(call, "y", &kLayout, &buffer[1], 10));
  EXPECT_EQ(buffer, fp16_bytes(2, 6, 99, 4, 8));
}

TEST_F(CApi, CopiesResetsReadsWritesAndSharesState) {
  run(state);
  milrun_state* copy = nullptr;
  ASSERT_DONE(milrun_state_copy(state, &copy));
  ASSERT_DONE(milrun_state_reset(state));
  EXPECT_THAT(run(copy), ElementsAre(2, 4, 6, 8));
  std::array<float, 4> values{};
  ASSERT_DONE(milrun_state_read(copy, "total", &kFloats, values.data(), sizeof(values)));
  milrun_state_free(copy);
  EXPECT_THAT(run(state), ElementsAre(1, 2, 3, 4));
  ASSERT_DONE(milrun_state_write(state, "total", &kFloats, values.data(), sizeof(values)));

  milrun_model* negate = nullptr;
  ASSERT_DONE(milrun_model_with_function(model, "negate", &negate));
  use(negate);
  EXPECT_THAT(run(state), ElementsAre(-2, -4, -6, -8));
}

TEST_F(CApi, TapsBindsAndSkips) {
  milrun_options* options = nullptr;
  milrun_model* other = nullptr;
  ASSERT_DONE(milrun_options_create(&options));
  ASSERT_DONE(milrun_options_set_function(options, "main"));
  ASSERT_DONE(milrun_options_set_precision(options, "fp32"));
  ASSERT_DONE(milrun_options_set_threads(options, 1));
  ASSERT_DONE(milrun_options_set_optimize(options, 0));
  ASSERT_DONE(milrun_options_add_tap(options, "sca*"));
  EXPECT_REFUSED(milrun_options_set_precision(options, "fp8"), "no precision 'fp8'");
  ASSERT_DONE(milrun_model_open(path.c_str(), options, &other));
  milrun_options_free(options);
  use(other);

  ASSERT_DONE(milrun_call_set_input(call, "x", &kFloats, x.data(), sizeof(x)));
  ASSERT_DONE(milrun_call_bind_inputs(call, &other));
  use(other);
  x = {};
  run(state);
  EXPECT_THAT(run(state), ElementsAre(2, 4, 6, 8));
  EXPECT_STREQ(milrun_call_get_output_name(call, 1), "scaled");
  EXPECT_THAT(output("scaled"), ElementsAre(1, 2, 3, 4));

  ASSERT_DONE(milrun_call_add_unread(call, "y", 0, 0, -1));
  EXPECT_THAT(run(state), ElementsAre(testing::_, testing::_, 9, 12));
  ASSERT_DONE(milrun_call_add_unread(call, "absent", 0, 0, 1));
  EXPECT_REFUSED(milrun_call_run(call, state), "absent");
  ASSERT_DONE(milrun_call_clear(call));
  EXPECT_THAT(run(state), ElementsAre(4, 8, 12, 16));
}

// tests/python/test_install.py has a C program that lists the devices and runs on one.
TEST_F(CApi, ChoosesADevice) {
  EXPECT_STREQ(milrun_model_get_device(model), "cpu");
  milrun_options* options = nullptr;
  milrun_model* other = nullptr;
  ASSERT_DONE(milrun_options_create(&options));
  ASSERT_DONE(milrun_options_set_device(options, "gpu"));
  ASSERT_DONE(milrun_options_set_device(options, "cpu"));
  EXPECT_REFUSED(milrun_options_set_device(options, "cuda"), "no device 'cuda'");
  EXPECT_REFUSED(milrun_options_set_device(options, nullptr), "'device' is null");
  EXPECT_REFUSED(milrun_options_set_device(nullptr, "cpu"), "'options' is null");
  ASSERT_DONE(milrun_model_open(path.c_str(), options, &other));
  milrun_options_free(options);
  use(other);
  EXPECT_STREQ(milrun_model_get_device(model), "cpu");
}

TEST_F(CApi, TakesNullForADeviceOrItsList) {
  EXPECT_REFUSED(milrun_device_list_create(nullptr), "is null");
  milrun_device_list_free(nullptr);
  EXPECT_EQ(milrun_device_list_get(nullptr, 0), nullptr);
  EXPECT_EQ(milrun_model_get_device(nullptr), nullptr);
  for (const auto get :
       {milrun_device_get_id, milrun_device_get_name, milrun_device_get_driver, milrun_device_get_missing})
    EXPECT_EQ(get(nullptr), nullptr);
  EXPECT_EQ(milrun_device_get_kind(nullptr), 0);
  EXPECT_EQ(milrun_device_get_memory_bytes(nullptr), 0);
  EXPECT_EQ(milrun_device_has_matrix_units(nullptr), 0);
}

TEST_F(CApi, TakesAndFillsPixelBuffers) {
  using namespace test;
  folder.write("image/model.mil",
               mil_text("tensor<fp32, [1, 3, 1, 1]> x", "tensor<fp32, [1, 3, 1, 1]> y = relu(x = x);"));
  const std::string rgb_to_bgr =
      field(1, feature("x", image_feature(1, 1, 20))) + field(10, feature("y", image_feature(1, 1, 30)));
  folder.write("image/coremldata.bin", archive_file(rgb_to_bgr + field(100, field(3, "A. Tester"))));
  const milrun_pixel_layout layout{MILRUN_PIXELS_BGRA, 1, 1, 64};
  std::array<std::uint8_t, 4> pixel{1, 2, 3, 0};
  EXPECT_REFUSED(milrun_call_set_image(call, "x", &layout, pixel.data(), 4), "not describe it as an image");

  milrun_model* other = nullptr;
  ASSERT_DONE(milrun_model_open((folder.path() / "image").c_str(), nullptr, &other));
  use(other);
  EXPECT_STREQ(milrun_model_get_metadata(model, milrun_model_get_metadata_key(model, 0)), "A. Tester");
  ASSERT_DONE(milrun_call_set_image(call, "x", &layout, pixel.data(), 4));
  ASSERT_DONE(milrun_call_run(call, nullptr));
  ASSERT_DONE(milrun_call_read_image(call, "y", &layout, pixel.data(), 4));
  EXPECT_THAT(pixel, ElementsAre(3, 2, 1, 255));
}

TEST_F(CApi, LetsNoExceptionEscape) {
  run(state);
  ASSERT_DONE(milrun_call_set_cancel(call, [](void* answer) { return *static_cast<int32_t*>(answer); }, x.data()));
  EXPECT_THAT(outcome(milrun_call_run(call, state)), testing::StartsWith("4 "));
  EXPECT_REFUSED(milrun_call_read_output(call, "y", &kFloats, x.data(), sizeof(x)), "its last run failed");
  ASSERT_DONE(milrun_call_set_cancel(call, [](void*) -> int32_t { throw std::logic_error("mine"); }, nullptr));
  EXPECT_EQ(outcome(milrun_call_run(call, state)), "5 mine");
  ASSERT_DONE(milrun_call_set_cancel(call, [](void*) -> int32_t { throw 7; }, nullptr));
  EXPECT_THAT(outcome(milrun_call_run(call, state)), testing::StartsWith("5 "));
  ASSERT_DONE(milrun_call_set_cancel(call, nullptr, nullptr));
  EXPECT_THAT(run(state), ElementsAre(2, 4, 6, 8));
}

TEST_F(CApi, LimitsTimeAndMemory) {
  EXPECT_REFUSED(milrun_call_set_timeout(call, -1), "the timeout is -1");
  run(state);
  ASSERT_DONE(milrun_call_set_timeout(call, 1e-12));
  EXPECT_THAT(outcome(milrun_call_run(call, state)), testing::MatchesRegex("4 .*its timeout of 1e-12 s"));
  ASSERT_DONE(milrun_call_set_timeout(call, 0));
  milrun_set_max_memory(1);
  EXPECT_THAT(outcome(milrun_call_run(call, state)), testing::MatchesRegex("3 .*the limit is 1 bytes.*"));
  milrun_set_max_memory(0);
  EXPECT_THAT(run(state), ElementsAre(2, 4, 6, 8));
}

TEST_F(CApi, RefusesBadArguments) {
  milrun_model* other = model;
  EXPECT_THAT(outcome(milrun_model_open("/absent.mil", nullptr, &other)), testing::StartsWith("3 cannot read"));
  EXPECT_EQ(other, nullptr);
  EXPECT_THAT(outcome(milrun_model_open(folder.write("cut.mil", "program(").c_str(), nullptr, &other)),
              testing::StartsWith("1 "));
  EXPECT_REFUSED(milrun_model_open(nullptr, nullptr, &other), "'path' is null");
  EXPECT_REFUSED(milrun_model_open(path.c_str(), nullptr, nullptr), "is null");
  EXPECT_REFUSED(milrun_call_run(nullptr, state), "'call' is null");
  EXPECT_REFUSED(milrun_call_run(call, nullptr), "has state");
  EXPECT_REFUSED(milrun_call_set_input(call, "z", &kFloats, x.data(), 16),
                 "input 'z': the model has none of that name");
  EXPECT_REFUSED(milrun_call_set_input(call, "x", &kFloats, x.data(), 15), "input 'x': the buffer has 15 bytes");
  EXPECT_REFUSED(milrun_call_set_input(call, "x", nullptr, x.data(), 16), "'layout' is null");
  for (const milrun_array_layout& layout :
       {milrun_array_layout{77, 2, kSquare}, {MILRUN_FP32, SIZE_MAX, kSquare}, {MILRUN_FP32, 2, nullptr}}) {
    EXPECT_REFUSED(milrun_call_set_input(call, "x", &layout, x.data(), 16), "input 'x'");
  }
  EXPECT_REFUSED(milrun_state_read(state, "other", &kFloats, x.data(), 16), "it has 'total'");
  EXPECT_THAT(run(state), ElementsAre(1, 2, 3, 4));
  EXPECT_REFUSED(milrun_call_read_output(call, "y", &kFloats, x.data(), 12), "needs 16");
}

}  // namespace
}  // namespace milrun
