#include "formats/npy.h"

#include "core/error.h"
#include "core/mapped_file.h"
#include "core/staged_files.h"
#include "support/errors.h"
#include "support/model_files.h"
#include "support/temp_dir.h"

namespace milrun::formats {
namespace {

namespace fs = std::filesystem;
using test::raw_bytes;
using testing::ElementsAre;

std::string npy(const std::string& descr, const std::string& shape, const std::string& data,
                const char* fortran = "False") {
  const std::string header =
      fmt::format("{{'descr': {}, 'fortran_order': {}, 'shape': {}, }}\n", descr, fortran, shape);
  return std::string("\x93NUMPY\1\0", 8) + raw_bytes(static_cast<std::uint16_t>(header.size())) + header + data;
}

std::vector<float> values_of(const std::string& bytes) { return parse_npy(bytes).to_floats(); }

TEST(Npy, ReadsEveryLayout) {
  EXPECT_THAT(values_of(npy("'<f8'", "()", raw_bytes(1.5))), ElementsAre(1.5));
  EXPECT_THAT(values_of(npy("'>i2'", "(2L,)", "\1\2\xFF\xFE")), ElementsAre(258, -2));
  EXPECT_THAT(values_of(npy("'|b1'", "(2,)", raw_bytes(true, false))), ElementsAre(1, 0));
  EXPECT_THAT(values_of(npy("'<f16'", "(2,)", raw_bytes(2.5L, -1.0L))), ElementsAre(2.5, -1));
  EXPECT_THAT(values_of(npy("'|u1'", "(2, 1, 3)", "\1\4\2\5\3\6", "True")), ElementsAre(1, 2, 3, 4, 5, 6));
  EXPECT_THAT(parse_npy(npy("'>f4'", "(3, 0)", "", "True")).shape(), ElementsAre(3, 0));
  std::string version_2 = npy("'<i4'", "(1,)", raw_bytes(-9)).insert(10, 2, '\0');
  version_2[6] = 2;
  EXPECT_THAT(values_of(version_2), ElementsAre(-9));
}

TEST(Npy, RefusesWhatIsNotAnArrayOfNumbers) {
  EXPECT_ERROR(parse_npy(npy("'<c8'", "()", "12345678")), "complex numbers");
  EXPECT_ERROR(parse_npy(npy("'|O'", "()", "")), "pickled");
  EXPECT_ERROR(parse_npy(npy("[('a', '<f4')]", "()", "1234")), "structured");
  EXPECT_ERROR(parse_npy(npy("'<f4'", "(-1,)", "")), "shape is damaged");
  EXPECT_ERROR(parse_npy(npy("'<f4'", "(1000000000000,)", "1234")), "cut short");
  EXPECT_ERROR(parse_npy(npy("'<f4'", "(4294967296, 4294967296)", "")), "too large");
  const std::string good = npy("'<f4'", "(1,)", "1234");
  for (size_t size = 0; size < good.size(); ++size)
    EXPECT_NE(test::error_of([&] { parse_npy(good.substr(0, size)); }), "no error");
}

TEST(Npz, KeepsTypesShapesAndTheComment) {
  const test::TempDir dir;
  const Npz written{
      {{"a", Tensor({1, 2}, std::vector<float>{1, 2}).to(DType::kFp16)}, {"b", Tensor(DType::kInt32, {})}}, "note"};
  StagedFiles files;
  files.add(dir.path() / "s.npz", [&](ByteSink write) { write_npz(written, write); });
  files.commit();
  const Npz read = read_npz(dir.path() / "s.npz");
  EXPECT_EQ(read.comment, "note");
  EXPECT_EQ(read.arrays.at("a").dtype(), DType::kFp16);
  EXPECT_THAT(read.arrays.at("a").to_floats(), ElementsAre(1, 2));
  EXPECT_THAT(read.arrays.at("a").shape(), ElementsAre(1, 2));
  EXPECT_THAT(read.arrays.at("b").shape(), ElementsAre());
}

TEST(Npz, ReadsDeflatedEntries) {
  // A deflate stream may hold its data as it is, in one final block.
  const std::string array = npy("'|i1'", "(2,)", "\5\xFF");
  const auto size = static_cast<std::uint16_t>(array.size());
  const std::string deflated = raw_bytes(char{1}, size, static_cast<std::uint16_t>(~size)) + array;
  std::string zip = test::zip_file({{"a.npy", deflated}});
  const size_t entry = zip.find("PK\1\2");
  zip[entry + 10] = 8;
  zip.replace(entry + 16, 4, test::zip_file({{"a.npy", array}}).substr(14, 4));  // The checksum.
  const test::TempDir dir;
  EXPECT_ERROR(read_npz(dir.write("a.npz", zip)), "does not decompress");
  zip[entry + 55] = static_cast<char>(size);
  EXPECT_THAT(read_npz(dir.write("a.npz", zip)).arrays.at("a").to_ints(), ElementsAre(5, -1));
}

TEST(StagedFiles, LeaveNothingUntilCommitted) {
  const test::TempDir dir;
  const fs::path old = dir.write("old", "before");
  const auto text = [](ByteSink write) { write("after"); };
  {
    StagedFiles files;
    files.add(dir.path() / "new/deep/a", text);
    files.add(old, text);
    EXPECT_ERROR(files.add(old / "b", text), "Not a directory");
  }
  EXPECT_EQ(std::distance(fs::directory_iterator(dir.path()), {}), 1);
  EXPECT_EQ(map_file(old).text(), "before");

  fs::create_symlink("old", dir.path() / "link");
  StagedFiles files;
  files.add(dir.path() / "link", text);
  files.commit();
  EXPECT_EQ(map_file(old).text(), "after");
}

TEST(StagedFiles, FindFaultyTargetsBeforeAnyIsReplaced) {
  const test::TempDir dir;
  const auto text = [](ByteSink write) { write("new"); };
  fs::create_symlink("absent", dir.path() / "link");
  fs::create_symlink("loop", dir.path() / "loop");
  StagedFiles files;
  files.add(dir.path() / "link", text);
  EXPECT_ERROR(files.add(dir.path() / "./absent", text), "two results would be written to");
  EXPECT_ERROR(files.add(dir.path() / std::string(300, 'a'), text), "File name too long");
  EXPECT_ERROR(files.add(dir.path() / "loop", text), "levels of symbolic links");
  files.commit();
  EXPECT_TRUE(fs::is_symlink(dir.path() / "link"));
  EXPECT_EQ(map_file(dir.path() / "absent").text(), "new");
}

}  // namespace
}  // namespace milrun::formats
