#include "core/json.h"

#include <cmath>
#include <map>

#include "milrun/tensor.h"
#include "support/errors.h"

namespace milrun {
namespace {

using testing::ElementsAre;

constexpr JsonOptions kRequest{.subject = "the body", .max_values = 6, .max_depth = 3, .number_array_key = "data"};

TEST(JsonReader, ReadsEachKindOfValue) {
  const JsonDocument json(
      "\xEF\xBB\xBF"
      R"({"a": [1, {"b": null}], "s": "\u00e9\n", "x": -2.5e-1, "t": true})");
  EXPECT_EQ(json["a"].elements().at(0).integer(), 1);
  EXPECT_TRUE(json["a"].elements().at(1).is_object());
  EXPECT_EQ(json["s"].text(), "é\n");
  EXPECT_EQ(json["x"].number(), -0.25);
  EXPECT_EQ(json["x"].digits(), "-2.5e-1");
  EXPECT_FALSE(json["x"].is_integer());
  EXPECT_TRUE(json["t"].flag_or(false));
  EXPECT_EQ(json["absent"]["too"].integer_or(7), 7);
}

TEST(JsonReader, NamesThePlaceAndTheCause) {
  EXPECT_ERROR(JsonDocument("{\n \"a\": }"), "it is not valid JSON: parse error at line 2, column 7");
  EXPECT_ERROR(JsonDocument("\"\xFF\""), "ill-formed UTF-8");
  EXPECT_ERROR(JsonDocument("\xFF\xFE{"), "UTF-16");
  EXPECT_ERROR(JsonDocument(std::string("{}\0{", 4)), "binary data");
  EXPECT_EQ(JsonDocument(std::string("7\0", 2)).root().integer(), 7);
  EXPECT_ERROR(JsonDocument("version https://git-lfs.github.com/spec/v1"), "Git LFS pointer");
  EXPECT_ERROR(JsonDocument("[NaN]"), "not valid JSON");
  const JsonDocument json(R"({"a": [1.5]})", "config.json");
  EXPECT_ERROR(json["a"].text(), "config.json: 'a' holds a list where a string is expected");
  EXPECT_ERROR(json["a"].elements().at(0).integer(), "config.json: 'a' holds 1.5 where an integer is expected");
}

TEST(JsonReader, KeepsToItsLimits) {
  EXPECT_EQ(JsonDocument("[[[1, 2, 3]]]", kRequest).root().elements().size(), 1);
  EXPECT_ERROR(JsonDocument("[[[1, 2, 3, 4]]]", kRequest), "the body has more than 6 JSON values");
  EXPECT_ERROR(JsonDocument("[[[[]]]]", kRequest), "the body is nested more than 3 deep");
}

TEST(JsonReader, FlattensNumberArraysOutsideTheLimits) {
  const JsonDocument json(R"({"data": [[[[1, -2]], [0.5, true]], -Infinity, "Infinity", 7], "s": "NaN", "k": [3]})",
                          kRequest);
  EXPECT_THAT(json["data"].numbers(), ElementsAre(1, -2, 0.5, 1, -INFINITY, INFINITY, 7));
  EXPECT_EQ(json["s"].text(), "NaN");
  EXPECT_TRUE(json["k"].is_array());
  EXPECT_TRUE(std::isnan(JsonDocument(R"({"data": [NaN]})", kRequest)["data"].numbers()[0]));
  EXPECT_TRUE(JsonDocument(R"([{"data": 1}, [2]])", kRequest).root().elements().at(1).is_array());
  for (const char* text : {R"({"data": ["a"]})", R"({"data": [null]})", R"({"data": [{}]})"}) {
    EXPECT_ERROR(JsonDocument(text, kRequest), "'data' may hold only numbers and booleans");
  }
}

TEST(JsonReader, SplitsAListWithoutParsingIt) {
  const std::string_view list = "[ {\"a\": [1, 2]},\r\n \"x,]\\\"\" , 3\r\n]";
  ASSERT_TRUE(is_valid_json(list));
  EXPECT_FALSE(is_valid_json(list.substr(1)));
  std::string_view rest = list.substr(1);
  for (const char* element : {R"({"a": [1, 2]})", R"("x,]\"")", "3", ""}) EXPECT_EQ(take_json_element(rest), element);
}

TEST(JsonWriter, WritesEachKindOfValue) {
  EXPECT_EQ(json_text("a\"\n\x01é\xFF"), R"("a\"\n\u0001é�")");
  EXPECT_EQ(json_text(std::vector<double>{1, -0.0, 0.1, 1e-7, 1e21, NAN}), "[1.0,-0.0,0.1,1e-07,1e+21,null]");
  EXPECT_EQ(json_text(UINT64_MAX), "18446744073709551615");
  EXPECT_EQ(json_text(std::map<std::string, std::optional<bool>>{{"a", true}, {"b", {}}}), R"({"a":true,"b":null})");
}

TEST(JsonWriter, IndentsAndKeepsTheOrderOfMembers) {
  JsonWriter json(2);
  json.object([&] {
    json.member("z", std::vector<std::vector<int>>{{1, 2}, {}}).member_or_null("n", false, 1);
    json.key("a").object([] {});
  });
  EXPECT_EQ(std::move(json).text(), R"({
  "z": [
    [
      1,
      2
    ],
    []
  ],
  "n": null,
  "a": {}
})");
}

TEST(JsonWriter, CopiesAValueWithItsDigitsAtAnyDepth) {
  const std::string text = R"({"id":123456789012345678901234567890,"a":[[],{},1.50,null,{"b":[false,"x"]}],"c":{}})";
  const JsonDocument json(text);
  EXPECT_EQ(json_text(json.root()), text);
  EXPECT_EQ(json_text(json["id"]), "123456789012345678901234567890");
  const std::string deep = std::string(200'000, '[') + std::string(200'000, ']');
  EXPECT_TRUE(json_text(JsonDocument(deep).root()) == deep);
}

TEST(JsonWriter, WritesATensorInItsOwnType) {
  const auto text = [](const Tensor& tensor) { return std::move(JsonWriter().tensor(tensor)).text(); };
  const Tensor floats({5}, std::vector<float>{0.1F, -0.0F, 3, NAN, -INFINITY});
  EXPECT_EQ(text(floats), R"([0.1,-0.0,3.0,"NaN","-Infinity"])");
  const Tensor small({2}, std::vector<float>{0, 1});
  EXPECT_EQ(text(small.to(DType::kInt32)), "[0,1]");
  EXPECT_EQ(text(small.to(DType::kBool)), "[false,true]");
  const std::int64_t large = INT64_MAX;
  EXPECT_EQ(text(Tensor::borrow(DType::kInt64, {1}, &large)), "[9223372036854775807]");
}

}  // namespace
}  // namespace milrun
