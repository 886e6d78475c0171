#include "engine/native/weights.h"

#include <gmock/gmock.h>

#include <fstream>

#include "base/error.h"
#include "engine/native/native_engine.h"
#include "support/driver.h"
#include "support/property.h"
#include "support/tiny_model.h"

namespace reprise::testing {
namespace {

class MappedWeights : public ::testing::Test {
 protected:
  static std::vector<float> logits_of(Engine& engine) {
    return Driver(engine, random_tokens(20, 1)).finish();
  }

  std::unique_ptr<Engine> start() const { return native::make_engine(file, options); }

  std::filesystem::path weight_file() const {
    const std::vector<weight_files::Listing> files = weight_files::list(cache.path());
    EXPECT_EQ(files.size(), 1U);
    return files.at(0).path;
  }

  // Opens the weight file to damage it.
  std::filesystem::path writable() const {
    const std::filesystem::path path = weight_file();
    std::filesystem::permissions(path, std::filesystem::perms::owner_all);
    return path;
  }

  static void flip(const std::filesystem::path& path, size_t offset) {
    std::fstream stream(path, std::ios::in | std::ios::out | std::ios::binary);
    const int byte = stream.seekg(static_cast<std::streamoff>(offset)).get();
    stream.seekp(static_cast<std::streamoff>(offset)).put(static_cast<char>(byte ^ 0x40));
  }

  const TinyFile model{{.architecture = "qwen35moe", .type = GGML_TYPE_Q8_0, .is_tied = true}};
  const GgufFile file{model.path()};
  const TemporaryFolder cache;
  EngineOptions options{.threads = 2,
                        .weight_files = {{.cache_folder = cache.path(), .budget = SIZE_MAX}}};
  const std::vector<float> expected = logits_of(*native::make_engine(file, 1));
};

TEST_F(MappedWeights, GiveTheBitsOfPrivateOnesWithEachInstructionSetInOneFolder) {
  for (const native::Kernels* kernels : native::supported_kernels()) {
    const std::vector<float> own = logits_of(*native::make_engine(file, 1, {}, *kernels));
    const auto first = native::make_engine(file, options, *kernels);
    const auto second = native::make_engine(file, options, *kernels);
    EXPECT_GT(second->info().mapped_bytes, 0U);
    EXPECT_TRUE(same_bits(logits_of(*first), own)) << kernels->name;
    EXPECT_TRUE(same_bits(logits_of(*second), own)) << kernels->name;
  }
}

TEST_F(MappedWeights, CountATiedEmbeddingOnce) {
  EXPECT_NEAR(static_cast<double>(native::make_engine(file, 1)->info().weight_bytes -
                                  start()->info().weight_bytes),
              static_cast<double>(file.tensor("token_embd.weight")->bytes()), 64);
}

TEST_F(MappedWeights, OfASmallModelGetNoFileByDefault) {
  options.weight_files->budget.reset();
  EXPECT_EQ(start()->info().mapped_bytes, 0U);
  EXPECT_TRUE(std::filesystem::is_empty(cache.path()));
}

TEST_F(MappedWeights, OutliveAnyDamageBetweenStarts) {
  const size_t size = start()->info().mapped_bytes;
  expect_property(40, [&] {
    const std::filesystem::path path = writable();
    const auto time = std::filesystem::last_write_time(path);
    const size_t offset = any_in(0, 1) == 0 ? any_in(0, size - 1) : size - any_in(1, 264);
    if (any_in(0, 3) == 0) {
      std::filesystem::resize_file(path, offset);
    } else {
      flip(path, offset);
    }
    std::filesystem::last_write_time(path, time);
    RC_ASSERT(same_bits(logits_of(*start()), expected));
    RC_ASSERT(std::filesystem::file_size(weight_file()) == size);
  });
}

TEST_F(MappedWeights, OutliveWhateverHappensToTheirFileBetweenSteps) {
  const auto engine = start();
  const auto other = start();
  const auto both_are_right = [&] {
    return same_bits(logits_of(*engine), expected) && same_bits(logits_of(*other), expected);
  };
  ASSERT_TRUE(both_are_right());
  for (size_t offset = 0; offset < 4096; offset += 64) flip(writable(), offset);
  EXPECT_TRUE(both_are_right());
  std::filesystem::resize_file(writable(), 0);
  EXPECT_TRUE(both_are_right());
  EXPECT_EQ(std::filesystem::file_size(weight_file()), engine->info().mapped_bytes);
  std::filesystem::remove_all(cache.path());
  EXPECT_TRUE(both_are_right());
}

TEST_F(MappedWeights, FailAStepDuringWhichTheirFileIsTruncatedAndServeTheNext) {
  native::Weights weights(*native::supported_kernels().front(), file, *options.weight_files);
  const TensorView source = *file.tensor("token_embd.weight");
  const layers::TableId table = weights.add_table(source);
  weights.load(native::ThreadPool(1));
  std::vector<float> row(source.columns);
  std::vector<float> stored(source.columns);
  source.read_row(200, stored.data());

  weights.prepare();
  std::filesystem::resize_file(writable(), 0);
  weights[table].read_row(200, row.data());
  EXPECT_THROW(weights.confirm(), Error);

  weights.prepare();
  weights[table].read_row(200, row.data());
  EXPECT_NO_THROW(weights.confirm());
  EXPECT_EQ(row, stored);
}

TEST_F(MappedWeights, AreNeverRepackedFromAModelThatHasChanged) {
  const auto engine = start();
  flip(model.path(), std::filesystem::file_size(model.path()) / 2);
  EXPECT_TRUE(same_bits(logits_of(*engine), expected));
  std::filesystem::last_write_time(weight_file(), std::filesystem::file_time_type::clock::now());
  EXPECT_TRUE(same_bits(logits_of(*engine), expected));
  std::filesystem::resize_file(writable(), 0);
  for (int step = 0; step < 2; ++step) {
    EXPECT_THAT([&] { logits_of(*engine); },
                ::testing::ThrowsMessage<Error>(::testing::HasSubstr("tiny.gguf changed")));
  }
  EXPECT_TRUE(weight_files::list(cache.path()).empty());
}

TEST_F(MappedWeights, GetAnotherFileForAnotherListOfTensors) {
  for (const char* name : {"blk.0.ffn_gate_exps.weight", "blk.0.ffn_up_exps.weight"}) {
    native::Weights weights(*native::supported_kernels().front(), file, *options.weight_files);
    weights.add_matrix(file.tensor(name).value());
    weights.load(native::ThreadPool(1));
  }
  EXPECT_EQ(weight_files::list(cache.path()).size(), 2U);
}

TEST(Weights, AnyStretchOfTheImageIsThatOfTheWhole) {
  const TinyFile model({.type = GGML_TYPE_Q4_0});
  const GgufFile file(model.path());
  native::WeightImage image(*native::supported_kernels().front());
  for (const std::string& name : file.tensor_names()) {
    if (file.tensor(name)->rows == 1) {
      image.add_table(*file.tensor(name));
    } else {
      image.add_matrix(*file.tensor(name));
    }
  }
  std::vector<std::byte> whole(image.bytes());
  image.fill(0, whole);
  EXPECT_TRUE(rc::check([&] {
    const size_t offset = any_in(0, whole.size() - 1);
    std::vector<std::byte> stretch(any_in(0, whole.size() - offset));
    image.fill(offset, stretch);
    RC_ASSERT(std::ranges::equal(stretch, std::span(whole).subspan(offset, stretch.size())));
  }));
}

TEST(Weights, AFileThatIsCutShortWhileItIsPackedIsAnError) {
  const TemporaryFolder folder;
  const std::filesystem::path path = folder.path() / "weights";
  RawFile(path, RawFile::Mode::kWrite).write(std::vector<std::byte>(size_t{1} << 20U));
  const StableFile file(path);
  native::Weights weights(*native::supported_kernels().front());
  for (int copy = 0; copy < 20; ++copy) weights.add_matrix({GGML_TYPE_F32, 512, 512, &file});
  std::filesystem::resize_file(path, 5000);
  EXPECT_THROW(weights.load(native::ThreadPool(3)), Error);
}

}  // namespace
}  // namespace reprise::testing
