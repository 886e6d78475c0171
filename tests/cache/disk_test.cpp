#include <fstream>
#include <optional>
#include <set>
#include <thread>

#include "base/clock.h"
#include "cache/disk/tier.h"
#include "cache/restore.h"
#include "support/fake_state.h"
#include "support/property.h"

namespace reprise::testing {
namespace {

namespace fs = std::filesystem;

constexpr size_t kEntryBytes = 8192;
constexpr size_t kRoomy = size_t{1} << 30U;

// A server's two tiers.
struct Tiers {
  Tiers(const fs::path& folder, CheckpointShape checkpoints = {}, size_t budget = kRoomy,
        size_t ram_pages = 40, const char* kv_fingerprint = "")
      : disk({folder, budget, {kShape, checkpoints}, kv_fingerprint}, [] {}),
        ram({kShape, checkpoints}, ram_pages, true, {&disk}) {}

  void put(const Tokens& tokens, std::string_view cache_namespace = "") {
    store(ram, tokens, cache_namespace);
    disk.flush();
  }

  // Where a sequence resumes. Its state there must be right.
  size_t get(const Tokens& tokens, std::string_view cache_namespace = "") {
    for (Restore restore(ram, *ram.tiers().front(), {tokens, cache_namespace}); !restore.advance();)
      std::this_thread::yield();
    const Tokens prefix(tokens.data(), tokens.data() + ram.match({tokens, cache_namespace}).tokens);
    for (PageId page : ram.read({prefix, cache_namespace}).checkpoint)
      EXPECT_EQ(*states_of(page), state_of(prefix));
    EXPECT_TRUE(Writer(ram, prefix, cache_namespace).intact());
    disk.flush();
    return prefix.size();
  }

  disk::Tier disk;
  PrefixCache ram;
};

std::vector<fs::path> files_under(const fs::path& folder) {
  std::vector<fs::path> files;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(folder)) {
    if (entry.is_regular_file()) files.push_back(entry);
  }
  std::ranges::sort(files);
  return files;
}

Tokens any_branch(const std::vector<Tokens>& earlier) {
  Tokens tokens = any_of(earlier);
  tokens.resize(std::min<size_t>(tokens.size() - std::min(tokens.size(), any_in(0, 5)), 30));
  for (size_t more = any_in(0, 9); more > 0; --more)
    tokens.push_back(static_cast<Token>(any_in(0, 1) * 256 + any_in(0, 1)));
  return tokens;
}

CheckpointShape any_checkpoints() {
  return any_in(0, 1) == 0 ? CheckpointShape() : kCheckpoints;
}

void damage_any(const fs::path& folder) {
  const std::vector<fs::path> files = files_under(folder);
  if (files.empty()) return;
  const fs::path& file = any_of(files);
  const size_t offset = any_in(0, std::max<size_t>(fs::file_size(file), 1) - 1);
  const size_t how = any_in(0, 3);
  if (how == 0) fs::remove(file);
  if (how == 1) fs::resize_file(file, offset);
  if (how == 2) {
    std::fstream bytes(file, std::ios::in | std::ios::out | std::ios::binary);
    const int byte = bytes.seekg(static_cast<std::streamoff>(offset)).get();
    bytes.seekp(static_cast<std::streamoff>(offset)).put(static_cast<char>(byte ^ 0x10));
  }
  if (const fs::path& other = any_of(files); how == 3 && other != file)
    fs::copy_file(other, file, fs::copy_options::overwrite_existing);
}

TEST(Disk, ServersThatShareAFolderAndRestartResumeFromAllThatAnyComputed) {
  EXPECT_TRUE(rc::check([] {
    const TemporaryFolder folder;
    const CheckpointShape checkpoints = any_checkpoints();
    std::array<std::optional<Tiers>, 2> servers;
    std::vector<Tokens> stored{{}};
    for (size_t steps = any_in(1, 20); steps > 0; --steps) {
      std::optional<Tiers>& server = servers.at(any_in(0, 1));
      if (!server || any_in(0, 4) == 0)
        server.emplace(folder.path(), checkpoints, kRoomy, checkpoints.needed() ? 200 : 11);
      const Tokens tokens = any_branch(stored);
      size_t longest = 0;
      for (const Tokens& earlier : stored) {
        if (!checkpoints.needed() || starts_with(tokens, earlier))
          longest = std::max(longest, common_prefix(tokens, earlier));
      }
      RC_ASSERT(server->get(tokens) == longest);
      server->put(tokens);
      stored.push_back(tokens);
    }
  }));
}

TEST(Disk, DamageIsOnlyAMissAndWhatIsComputedAgainIsStoredAgain) {
  EXPECT_TRUE(rc::check([] {
    const TemporaryFolder folder;
    const CheckpointShape checkpoints = any_checkpoints();
    std::vector<Tokens> stored{{}};
    for (size_t steps = any_in(1, 6); steps > 0; --steps) {
      stored.push_back(any_branch(stored));
      Tiers(folder.path(), checkpoints).put(stored.back());
    }
    for (size_t count = any_in(1, 4); count > 0; --count) damage_any(folder.path());
    const Tokens tokens = any_of(stored);
    {
      Tiers server(folder.path(), checkpoints);
      server.get(tokens);
      server.put(tokens);
    }
    RC_ASSERT(Tiers(folder.path(), checkpoints).get(tokens) == tokens.size());
  }));
}

TEST(Disk, TheBudgetHoldsAndAllFilesAreInTheIndex) {
  EXPECT_TRUE(rc::check([] {
    const TemporaryFolder folder;
    const size_t budget = (160 << 10U) + (any_in(2, 12) * kEntryBytes);
    Tiers server(folder.path(), any_checkpoints(), budget, 14);
    std::vector<Tokens> stored{{}};
    for (size_t steps = any_in(1, 15); steps > 0; --steps) {
      stored.push_back(any_branch(stored));
      server.get(stored.back());
      server.put(stored.back());
      disk::Index index = disk::Index::write(disk::Folder(folder.path()));
      index.check();
      RC_ASSERT(index.footprint() <= budget);
      size_t entries = 0;
      for (const disk::Listing& listing : index.list())
        entries += listing.pages + listing.checkpoints;
      RC_ASSERT(files_under(folder.path()).size() == entries + 1);
    }
  }));
}

TEST(Disk, OtherArithmeticAndOtherNamespacesMiss) {
  const TemporaryFolder folder;
  const Tokens tokens(10, 1);
  Tiers(folder.path(), {}, kRoomy, 40, "a").put(tokens, "bc");
  EXPECT_EQ(Tiers(folder.path(), {}, kRoomy, 40, "b").get(tokens, "bc"), 0U);
  EXPECT_EQ(Tiers(folder.path(), {}, kRoomy, 40, "a").get(tokens, "b"), 0U);
  EXPECT_EQ(Tiers(folder.path(), {}, kRoomy, 40, "ab").get(tokens, "c"), 0U);
  EXPECT_EQ(Tiers(folder.path(), {}, kRoomy, 40, "a").get(tokens, "bc"), 10U);
}

TEST(Disk, AnEntryOfAnySizeComesBackWhole) {
  const TemporaryFolder parent;
  const disk::Folder folder(parent.path());
  constexpr size_t kChunk = 2 << 20U;
  for (const size_t size : {size_t{1}, size_t{4040}, size_t{4041}, kChunk - 56, kChunk - 50,
                            kChunk - 48, kChunk, 2 * kChunk + 1}) {
    std::vector<std::byte> bytes(size);
    for (size_t i = 0; i < size; ++i) bytes[i] = static_cast<std::byte>(1 + (i % 251));
    std::vector<std::byte> copy(size);
    DevicePages pages(size, 2);
    Loan source(pages, std::array{pages.page(0)}, size);
    Loan target(pages, std::array{pages.page(1)}, size);
    source.write(0, bytes);
    ASSERT_TRUE(folder.write(1, {}, source));
    EXPECT_TRUE(folder.read(1, {}, size, &target) && target.read(0, copy) && copy == bytes) << size;
    EXPECT_FALSE(folder.read(1, {std::byte{1}}, size, nullptr));
  }
}

TEST(Disk, APageIsWrittenOnce) {
  const TemporaryFolder folder;
  Tiers(folder.path()).put(Tokens(8, 1));
  const std::vector<fs::path> files = files_under(folder.path() / "pages-1" / "entries");
  for (const fs::path& file : files) fs::last_write_time(file, {});
  Tiers(folder.path()).put(Tokens(12, 1));
  EXPECT_EQ(files.size(), 2U);
  for (const fs::path& file : files) EXPECT_TRUE(fs::last_write_time(file) == fs::file_time_type());
}

TEST(Disk, PagesThatLeaveRamWhileTheDiskIsBusyAreStillWritten) {
  const TemporaryFolder folder;
  Tiers server(folder.path(), {}, kRoomy, 3);
  server.disk.flush();
  {
    const FolderLock busy = disk::Folder(folder.path()).lock();
    for (Token token = 0; token < 5; ++token) store(server.ram, Tokens(10, token));
  }
  for (Token token = 0; token < 5; ++token) EXPECT_EQ(server.get(Tokens(10, token)), 10U);
}

TEST(Disk, ADamagedCheckpointGivesWayToTheOneBefore) {
  const TemporaryFolder folder;
  for (const size_t length : {6, 13}) Tiers(folder.path(), kCheckpoints).put(Tokens(length, 1));
  for (const fs::path& file : files_under(folder.path() / "pages-1" / "entries")) {
    std::vector<uint64_t> words(7);
    std::ifstream(file).read(reinterpret_cast<char*>(words.data()), 56);
    if (words[1] == kCheckpoints.fixed_bytes && words[6] == state_of(Tokens(13, 1)))
      fs::remove(file);
  }
  EXPECT_EQ(Tiers(folder.path(), kCheckpoints).get(Tokens(20, 1)), 6U);
}

class DiskEviction : public ::testing::TestWithParam<bool> {
 protected:
  // The disk has room for about 120 entries.
  Tiers start() const {
    return {folder.path(), GetParam() ? kCheckpoints : CheckpointShape(),
            (300 << 10U) + (120 * kEntryBytes)};
  }

  void flood() {
    Tiers server = start();
    for (int count = 0; count < 10; ++count) server.put(Tokens(20 * kSlots, ++one_off));
  }

  TemporaryFolder folder;
  Tokens skill = Tokens((20 * kSlots) + 1, 0);
  Token one_off = 0;
};

TEST_P(DiskEviction, ASkillInUseOutlivesOneOffsAcrossRestarts) {
  for (int use = 0; use < 3; ++use) start().put(skill);
  for (int round = 0; round < 3; ++round) {
    flood();
    EXPECT_EQ(start().get(skill), skill.size());
  }
}

TEST_P(DiskEviction, APinOutlastsAnyFloodUntilItIsRemoved) {
  start().ram.pin({"pin", "", skill, unix_seconds() + 1000});
  start().put(skill);
  for (int round = 0; round < 8; ++round) flood();
  const auto on_disk = [&] {
    const disk::Settings settings{
        .geometry = {kShape, GetParam() ? kCheckpoints : CheckpointShape()}};
    disk::Index index = disk::Index::write(disk::Folder(folder.path()));
    return disk::look_up(index, settings, {"", skill}).resumable;
  };
  EXPECT_EQ(on_disk(), skill.size());
  start().ram.pin({"pin"});
  flood();
  EXPECT_EQ(on_disk(), 0U);
}

TEST_P(DiskEviction, ALowerBudgetIsMetAtStartWhateverIsPinned) {
  start().ram.pin({"pin", "", Tokens(40 * kSlots, -1), unix_seconds() + 1000});
  start().put(Tokens(40 * kSlots, -1));
  flood();
  const size_t before = files_under(folder.path()).size();
  Tiers(folder.path(), {}, (200 << 10U) + (10 * kEntryBytes)).disk.flush();
  EXPECT_GT(before, 100U);
  EXPECT_LT(files_under(folder.path()).size(), 20U);
}

INSTANTIATE_TEST_SUITE_P(Checkpoints, DiskEviction, ::testing::Bool());

}  // namespace
}  // namespace reprise::testing
