// Image files, classifiers and detectors.
#include <png.h>
#include <zlib.h>

#include <cstdio>
#include <cstdlib>

// clang-format off
#include <jpeglib.h>
// clang-format on

#include "cli/command.h"
#include "core/error.h"
#include "support/model_files.h"
#include "support/shared.h"

namespace milrun::test {
namespace {

using namespace std::string_literals;
using Floats = std::vector<float>;
using testing::ElementsAre;
using testing::FloatNear;
using testing::HasSubstr;

constexpr int kGray = 10;
constexpr int kRgb = 20;
constexpr int kBgr = 30;

std::string big_endian(std::uint32_t value) { return raw_bytes(__builtin_bswap32(value)); }

std::string chunk(const std::string& type_and_data) {
  return big_endian(type_and_data.size() - 4) + type_and_data +
         big_endian(crc32(0, reinterpret_cast<const Bytef*>(type_and_data.data()), type_and_data.size()));
}

std::string png(int width, char depth, char color_type, const std::vector<std::string>& rows,
                const std::string& chunks = "") {
  std::string filtered;
  for (const std::string& row : rows) filtered += '\0' + row;
  uLongf size = compressBound(filtered.size());
  std::string packed(size, '\0');
  compress(reinterpret_cast<Bytef*>(packed.data()), &size, reinterpret_cast<const Bytef*>(filtered.data()),
           filtered.size());
  return "\x89PNG\r\n\x1A\n" +
         chunk("IHDR" + big_endian(width) + big_endian(rows.size()) + depth + color_type + "\0\0\0"s) + chunks +
         chunk("IDAT" + packed.substr(0, size)) + chunk("IEND");
}

/// 16 by 8 pixels: a square of one colour, then a square of another.
std::string jpeg(J_COLOR_SPACE space, const std::string& left, const std::string& right) {
  jpeg_compress_struct jpeg = {};
  jpeg_error_mgr errors = {};
  jpeg.err = jpeg_std_error(&errors);
  jpeg_create_compress(&jpeg);
  unsigned char* memory = nullptr;
  unsigned long size = 0;
  jpeg_mem_dest(&jpeg, &memory, &size);
  jpeg.image_width = 16;
  jpeg.image_height = 8;
  jpeg.input_components = static_cast<int>(left.size());
  jpeg.in_color_space = space;
  jpeg_set_defaults(&jpeg);
  jpeg_set_quality(&jpeg, 100, TRUE);
  jpeg_start_compress(&jpeg, TRUE);
  std::string row;
  for (int x = 0; x < 16; ++x) row += x < 8 ? left : right;
  auto* samples = reinterpret_cast<JSAMPROW>(row.data());
  for (int y = 0; y < 8; ++y) jpeg_write_scanlines(&jpeg, &samples, 1);
  jpeg_finish_compress(&jpeg);
  jpeg_destroy_compress(&jpeg);
  std::string file(memory, memory + size);
  std::free(memory);
  return file;
}

std::string exif(char orientation, bool is_big_endian = false) {
  return is_big_endian ? "MM\0*\0\0\0\x08\0\1\1\x12\0\3\0\0\0\1\0"s + orientation + std::string(6, '\0')
                       : "II*\0\x08\0\0\0\1\0\x12\1\3\0\1\0\0\0"s + orientation + std::string(7, '\0');
}

class Images : public testing::Test, public Command {
 protected:
  /// A model that gives back its image, of any size from 1 to 16 and 2 by 1 by default.
  void write_model(int color_space, bool is_flexible = true) const {
    const std::string range = int_field(1, 1) + int_field(2, 16);
    const std::string image =
        feature("x", image_feature(2, 1, color_space, is_flexible ? field(31, field(1, range) + field(2, range)) : ""));
    const std::string type = tensor_type({1, color_space == kGray ? 1 : 3, is_flexible ? -1 : 1, is_flexible ? -1 : 2});
    write("m.mlmodel", program_model(field(1, image) + field(10, image), {named("x", type)}, field(2, "x")));
  }

  Floats pixels_of(const std::string& file, int color_space, const std::string& options = "") const {
    write_model(color_space);
    write("picture", file);
    output_of("run m.mlmodel -i picture -o out --overwrite " + options);
    return load("out/x.npy").to_floats();
  }
};

TEST_F(Images, EveryKindOfPngGivesItsColours) {
  const std::string files[] = {
      png(2, 8, PNG_COLOR_TYPE_RGB, {"\1\2\3\4\5\xFF"}),
      png(2, 8, PNG_COLOR_TYPE_RGB_ALPHA, {"\1\2\3\xFF\4\5\xFF\xFF"}),
      png(2, 16, PNG_COLOR_TYPE_RGB, {"\1\1\2\2\2\xF0\4\4\5\5\xFF\xFF"}),
      png(2, 1, PNG_COLOR_TYPE_PALETTE, {"\x80"}, chunk("PLTE\4\5\xFF\1\2\3")),
  };
  for (const std::string& file : files) EXPECT_THAT(pixels_of(file, kRgb), ElementsAre(1, 4, 2, 5, 3, 255));
  EXPECT_THAT(pixels_of(files[0], kBgr), ElementsAre(3, 255, 2, 5, 1, 4));
  EXPECT_THAT(pixels_of(read("out/x.png"), kRgb), ElementsAre(1, 4, 2, 5, 3, 255));
  EXPECT_THAT(pixels_of(png(3, 8, PNG_COLOR_TYPE_RGB, {"\xFF\0\0\0\xFF\0\0\0\xFF"s}), kGray), ElementsAre(76, 150, 29));
  EXPECT_THAT(pixels_of(png(2, 2, PNG_COLOR_TYPE_GRAY, {"\x70"}), kRgb), ElementsAre(85, 255, 85, 255, 85, 255));
  EXPECT_THAT(pixels_of(png(1, 8, PNG_COLOR_TYPE_GRAY_ALPHA, {"\0\x37"s}), kGray), ElementsAre(200));
}

TEST_F(Images, ExifOrientationTurnsThePicture) {
  const Floats upright[] = {{1, 2, 3, 4, 5, 6}, {3, 2, 1, 6, 5, 4}, {6, 5, 4, 3, 2, 1}, {4, 5, 6, 1, 2, 3},
                            {1, 4, 2, 5, 3, 6}, {4, 1, 5, 2, 6, 3}, {6, 3, 5, 2, 4, 1}, {3, 6, 2, 5, 1, 4}};
  for (char orientation = 1; orientation <= 8; ++orientation) {
    const std::string file =
        png(3, 8, PNG_COLOR_TYPE_GRAY, {"\1\2\3", "\4\5\6"}, chunk("eXIf" + exif(orientation, orientation % 2 == 0)));
    EXPECT_EQ(pixels_of(file, kGray), upright[orientation - 1]) << int{orientation};
  }
  const std::string marker = "\xFF\xE1\0\x22"s + "Exif\0\0"s + exif(8);
  const Floats turned = pixels_of(jpeg(JCS_GRAYSCALE, "\x10", "\xF0").insert(2, marker), kGray);
  EXPECT_THAT(load("out/x.npy").shape(), ElementsAre(1, 1, 16, 8));
  EXPECT_EQ(turned.front(), 0xF0);
  EXPECT_EQ(turned.back(), 0x10);
}

TEST_F(Images, JpegColoursArrive) {
  const auto expect_orange = [&](const std::string& file) {
    const Floats planes = pixels_of(file, kRgb);
    EXPECT_THAT((Floats{planes.at(0), planes.at(128), planes.at(256)}),
                ElementsAre(FloatNear(200, 2), FloatNear(100, 2), FloatNear(16, 2)));
  };
  expect_orange(jpeg(JCS_RGB, "\xC8\x64\x10", "\xC8\x64\x10"));
  expect_orange(jpeg(JCS_CMYK, "\xC8\x64\x10\xFF", "\1\1\1\1"));
}

TEST_F(Images, AreResizedOnlyOnRequest) {
  const std::string file = png(4, 8, PNG_COLOR_TYPE_GRAY, {"\0\x46\x8C\xD2"s, "\0\x46\x8C\xD2"s});
  // Each pixel is the mean of three, weighted 3, 3 and 1.
  EXPECT_THAT(pixels_of(file, kGray, "--resize"), ElementsAre(50, 160));
  EXPECT_THAT(pixels_of(png(2, 8, PNG_COLOR_TYPE_GRAY, {"\0\x64"s}), kGray, "--resize --shape x=1x1x1x4"),
              ElementsAre(0, 25, 75, 100));
  write_model(kGray, false);
  write("picture", file);
  expect_failure("run m.mlmodel -i picture -o new", "the image is 4x2, and input 'x' takes 2x1; pass --resize");
  expect_failure("run m.mlmodel -i picture --resize --shape x=4", "needs a shape like [1, 1, 1, 2]");
}

TEST_F(Images, DamagedFilesAreRefused) {
  write_model(kGray);
  const std::string good_png = png(2, 8, PNG_COLOR_TYPE_GRAY, {"\1\2"});
  const std::string good_jpeg = jpeg(JCS_RGB, "\1\2\3", "\xC8\x64\x10");
  const std::pair<std::string, std::string> cases[] = {
      {good_png.substr(0, good_png.size() - 20), "cut short"},
      {good_jpeg.substr(0, good_jpeg.size() - 20), "Premature end"},
      {png(1'000'000, 8, PNG_COLOR_TYPE_GRAY, std::vector<std::string>(1000)), "cannot be 1000000x1000"},
      {"GIF89a", "cut short"},
      {"%PDF-1.4", "not a .npy, .npz, PNG, JPEG, "},
  };
  for (const auto& [file, cause] : cases) {
    write("picture", file);
    expect_failure("run m.mlmodel -i picture -o out", cause);
  }
  write("picture", good_png);
  write("plain.mil", mil_text("tensor<fp32, [1, 1, 1, 2]> y", ""));
  expect_failure("run plain.mil -i picture", "does not say that input 'y' is one");
}

TEST_F(Images, AClassifierWritesItsLabel) {
  const std::string description = field(10, feature("best", field(3, ""))) +
                                  field(10, feature("scores", field(6, ""))) + field(11, "best") + field(12, "scores");
  using U64 = std::uint64_t;
  write("c/model.mil", mil_text("tensor<fp32, [2]> x", "tensor<fp32, [2]> y = relu(x = x);"));
  write("c/coremldata.bin",
        archive_file(description, raw_bytes(U64{403}, U64{100}, U64{2}, U64{1}, 'a', U64{3}) + "t\xC3\xA9"));
  save("x.npy", Tensor({2}, Floats{0.25, 0.75}));
  EXPECT_THAT(output_of("run c -i x.npy"), HasSubstr("best: t\xC3\xA9\n  0.7500  t\xC3\xA9\n  0.2500  a\n"));
  output_of("run c -i x.npy -o out");
  EXPECT_THAT(load("out/scores.npy").to_floats(), ElementsAre(0.25, 0.75));
  EXPECT_THAT(read("out/best.npy"), testing::AllOf(HasSubstr("'<U2'"), testing::EndsWith(raw_bytes(U't', U'\u00E9'))));
}

TEST_F(Images, SuppressionKeepsTheBestOfOverlappingBoxes) {
  const auto write_stage = [&](bool per_class, const std::vector<int64_t>& output_shape) {
    const std::string description =
        field(1, feature("p", array_feature({4, 2}))) + field(1, feature("b", array_feature({4, 4}))) +
        field(10, feature("scores", array_feature(output_shape))) + field(10, feature("boxes", array_feature({})));
    const std::string settings = field(1, int_field(1, per_class ? 1 : 0)) +
                                 field(100, field(1, "cat") + field(1, "dog")) + double_field(110, 0.5) +
                                 double_field(111, 0.25) + field(200, "p") + field(201, "b") + field(202, "iou") +
                                 field(210, "scores") + field(211, "boxes");
    write("n.mlmodel", int_field(1, 3) + field(2, description) + field(610, settings));
  };
  const auto kept = [&](const std::string& options = "") {
    output_of("run n.mlmodel -i in -o out --overwrite " + options);
    return load("out/scores.npy").to_floats();
  };
  // The first three boxes overlap, by 0.6 or more. The last is apart, and exactly at the confidence threshold.
  save("in/p.npy", Tensor({4, 2}, Floats{0.5, 0, 0.75, 0, 0, 0.625, 0.25, 0.125}));
  save("in/b.npy", Tensor({4, 4}, Floats{0, 0, 4, 4, 1, 0, 4, 4, 1, 0, 4, 4, 9, 9, 1, 1}));
  write_stage(false, {});
  EXPECT_THAT(kept(), ElementsAre(0.75, 0, 0.25, 0.125));
  EXPECT_THAT(load("out/boxes.npy").to_floats(), ElementsAre(1, 0, 4, 4, 9, 9, 1, 1));
  EXPECT_THAT(kept("-i iou=0.7"), ElementsAre(0.75, 0, 0.5, 0, 0.25, 0.125));
  write_stage(true, {});
  EXPECT_THAT(output_of("run n.mlmodel -i in"),
              HasSubstr("box 0  0.7500  cat\n  box 1  0.6250  dog\n  box 2  0.2500  cat\n"));
  write_stage(false, {1, 2});
  EXPECT_THAT(kept(), ElementsAre(0.75, 0));
  write_stage(false, {3, 2});
  EXPECT_THAT(kept(), ElementsAre(0.75, 0, 0.25, 0.125, 0, 0));
}

class CorpusImages : public SharedTest, public Command {};

TEST_F(CorpusImages, TheDetectorFindsTheCatAndTheClassifierReadsTheDigit) {
  const std::string corpus = (shared_folder() / "corpus").string();
  for (const char* form : {"mlmodelc", "mlpackage"}) {
    EXPECT_THAT(
        output_of(fmt::format("run '{0}/yolov8n-pipeline/yolov8n.{1}' -i '{0}/yolov8n-pipeline/cat.jpeg' --resize",
                              corpus, form)),
        testing::ContainsRegex("box 0 +0\\.[0-9]+ +cat\n"));
  }
  output_of(
      fmt::format("run '{0}/mnist-classifier/MNIST.mlpackage' -i '{0}/mnist-classifier/image.jpg' -o out", corpus));
  EXPECT_THAT(load("out/Prediction.npy").to_ints(), ElementsAre(1));
  EXPECT_NEAR(load("out/Prediction_probs.npy").to_floats().at(1), 1, 1e-3);
}

}  // namespace
}  // namespace milrun::test
