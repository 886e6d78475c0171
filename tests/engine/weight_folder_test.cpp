#include <gmock/gmock.h>
#include <sys/stat.h>

#include <atomic>
#include <fstream>
#include <future>
#include <thread>

#include "base/error.h"
#include "engine/weight_files/folder.h"

namespace reprise::weight_files {
namespace {

namespace fs = std::filesystem;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;
using ::testing::UnorderedElementsAre;

class WeightFolder : public ::testing::Test {
 protected:
  // Each byte of a chunk is the chunk's number, counted from one.
  Content content(const std::string& name, size_t bytes = 10'000) {
    const auto fill = [this](size_t offset, std::span<std::byte> chunk) {
      ++fills;
      std::ranges::fill(chunk, static_cast<std::byte>(1 + (offset / kChunkBytes)));
    };
    return {sha256({bytes_of(name)}), bytes, bytes / 2, fill, [] {}};
  }

  std::unique_ptr<Mapped> use(const std::string& name) {
    // File times may be as coarse as the system's tick.
    std::this_thread::sleep_for(std::chrono::milliseconds(15));
    settings.model = name;
    return map(settings, content(name), 1);
  }

  std::vector<std::string> models() const {
    std::vector<std::string> names;
    for (const Listing& listing : list(cache.path())) names.push_back(listing.model.value_or("?"));
    return names;
  }

  const TemporaryFolder cache;
  const fs::path folder = folder_in(cache.path());
  // It has room for two files.
  Settings settings{.cache_folder = cache.path(), .budget = 25'000};
  std::atomic<size_t> fills = 0;
};

TEST_F(WeightFolder, ServersThatStartAtOnceWriteOnePrivateFileOnce) {
  settings.budget.reset();
  const Content large = content("a", (2 * kChunkBytes) + 100);
  std::array<std::future<std::unique_ptr<Mapped>>, 4> starts;
  for (auto& start : starts)
    start = std::async(std::launch::async, [&] { return map(settings, large, 2); });
  for (auto& start : starts) {
    const std::unique_ptr<Mapped> mapped = start.get();
    EXPECT_TRUE(mapped->is_sound());
    EXPECT_EQ(mapped->bytes()[large.bytes - 1], std::byte{3});
    EXPECT_EQ(fs::status(mapped->path()).permissions(), fs::perms::owner_read);
  }
  EXPECT_EQ(fills, 3U);
  EXPECT_EQ(fs::status(folder).permissions(), fs::perms::owner_all);
}

TEST_F(WeightFolder, DamageInAnyChunkFailsTheCheckAndRemovesTheFile) {
  settings.budget.reset();
  const Content large = content("a", (2 * kChunkBytes) + 100);
  for (size_t chunk = 0; chunk < large.chunks(); ++chunk) {
    const fs::path path = map(settings, large, 2)->path();
    fs::permissions(path, fs::perms::owner_all);
    std::fstream(path).seekp(static_cast<std::streamoff>((chunk * kChunkBytes) + 99)).put('x');
    EXPECT_FALSE(map(settings, large, 2)->is_sound());
    EXPECT_FALSE(fs::exists(path));
  }
}

TEST_F(WeightFolder, TheLeastRecentlyUsedFileGoesFirst) {
  for (const char* name : {"a", "b", "a"}) use(name);
  EXPECT_THAT(models(), ElementsAre("b", "a"));
  use("c");
  EXPECT_THAT(models(), ElementsAre("a", "c"));
  EXPECT_EQ(fills, 3U);
  settings.budget = 15'000;
  use("a");
  EXPECT_THAT(models(), ElementsAre("a"));
}

TEST_F(WeightFolder, FilesInUseStay) {
  const auto oldest = use("a");
  use("b");
  auto newest = use("c");
  EXPECT_THAT([&] { use("d"); }, ThrowsMessage<Error>(HasSubstr("--cache-weights")));
  EXPECT_EQ(clear(cache.path()), 0U);
  EXPECT_THAT(models(), UnorderedElementsAre("a", "c"));
  newest.reset();
  EXPECT_EQ(clear(cache.path()), content("c").file_bytes());
  EXPECT_THAT(models(), ElementsAre("a"));
}

TEST_F(WeightFolder, NothingIsEvictedForAFileThatCannotFit) {
  use("a");
  EXPECT_THROW(map(settings, content("b", 30'000), 1), Error);
  EXPECT_THAT(models(), ElementsAre("a"));
}

TEST_F(WeightFolder, TheRoomOfPagesIsLeftFree) {
  use("a");
  settings.reserved_bytes = fs::space(cache.path()).capacity;
  EXPECT_THAT([&] { use("b"); }, ThrowsMessage<Error>(HasSubstr("does not fit the disk")));
  EXPECT_THAT(models(), ElementsAre());
}

TEST_F(WeightFolder, AWriteThatFailsLeavesNothing) {
  Content unreadable = content("a");
  unreadable.fill = [](size_t, std::span<std::byte>) { throw Error("unreadable"); };
  Content changed = content("a");
  changed.confirm = [] { throw Error("changed"); };
  for (const Content& each : {unreadable, changed}) {
    EXPECT_THROW(map(settings, each, 2), Error);
    EXPECT_TRUE(fs::is_empty(folder));
  }
}

TEST_F(WeightFolder, WhatAKilledWriterLeftIsReplacedOrRemoved) {
  const auto be_killed_writing = [&](const std::string& name) {
    const fs::path path = use(name)->path();
    fs::remove(path);
    File::create(path, content(name).file_bytes());
  };
  be_killed_writing("a");
  EXPECT_THAT(models(), ElementsAre("?"));
  EXPECT_TRUE(use("a")->is_sound());
  be_killed_writing("b");
  use("a");
  EXPECT_THAT(models(), ElementsAre("a"));
}

TEST_F(WeightFolder, WhatIsNotOursIsNeitherFollowedNorRemoved) {
  const fs::path link = use("a")->path();
  const fs::path target = cache.path() / "elsewhere";
  fs::rename(link, target);
  fs::create_symlink(target, link);
  std::ofstream(folder / "notes.weights") << "mine";
  fs::create_directory(folder / (std::string(32, 'a') + ".weights"));
  ASSERT_EQ(mkfifo((folder / (std::string(32, 'b') + ".weights")).c_str(), S_IRWXU), 0);

  EXPECT_THAT([&] { use("a"); }, ThrowsMessage<Error>(HasSubstr("not a plain file")));
  for (const char* name : {"b", "c", "d"}) use(name);
  clear(cache.path());
  EXPECT_EQ(std::distance(fs::directory_iterator(folder), {}), 4);
  EXPECT_EQ(fs::file_size(target), content("a").file_bytes());
}

TEST_F(WeightFolder, ABusErrorElsewhereStillEndsTheProcess) {
  const auto mapped = use("a");
  ASSERT_TRUE(mapped->is_sound());
  std::ofstream(cache.path() / "other") << "text";
  const MappedFile other(cache.path() / "other");
  fs::resize_file(cache.path() / "other", 0);
  EXPECT_DEATH(std::exit(other.text().front()), "");
}

}  // namespace
}  // namespace reprise::weight_files
