#include <gmock/gmock.h>

#include <fstream>

#include "base/files.h"
#include "compose/skill_folder.h"
#include "support/property.h"

namespace reprise::testing {
namespace {

using namespace compose;
using ::testing::HasSubstr;
using ::testing::StartsWith;

class Skills : public ::testing::Test {
 protected:
  std::filesystem::path write(const std::string& path, const std::string& text) const {
    std::filesystem::path file = root.path() / path;
    std::filesystem::create_directories(file.parent_path());
    std::ofstream(file, std::ios::binary) << text;
    return file;
  }

  std::string failure(const std::string& text) const {
    try {
      read_skill(write("pdf/SKILL.md", text));
    } catch (const BrokenSkill& broken) {
      return fmt::format("{}: {}", broken.line, broken.cause);
    }
    return "";
  }

  static std::string plain(const std::string& name, const std::string& body = "Body") {
    return fmt::format("---\nname: {}\ndescription: Reads.\n---\n{}\n", name, body);
  }

  TemporaryFolder root;
};

TEST_F(Skills, AnyWayToSaveOneLoadsLikeTheCleanOne) {
  EXPECT_TRUE(rc::check([&] {
    const std::vector<std::string> fields{
        any_of<std::string>({"name: pdf\n", "name: \"pdf\"  \n", "Name: 'pdf' # Ours\n"}),
        any_of<std::string>({"description: Reads PDF files.\n", "description: 'Reads PDF files.'\n",
                             "description: >\n  Reads PDF\n  files.\n",
                             "description: |-\n  Reads\n  PDF files.\n",
                             "description: \"Reads PDF\n  files.\"\n"})};
    const size_t first = any_in(0, 1);
    const std::string text = any_text({"\n"}, 2) + "---" + any_text({" "}, 2) + "\n" +
                             fields[first] + any_text({"\n", "# Note\n"}, 2) + fields[1 - first] +
                             "argument-hint: [a] [b]\nmetadata:\n  name: other\n---\n" +
                             any_text({"\n", " \n"}, 2) + "  One\n\n---\nTwo" + any_text({"\n"}, 2);
    const auto line_end = any_of<std::string>({"\n", "\r\n", "\r"});
    std::string saved = any_text({"\xEF\xBB\xBF"}, 1);
    for (const char c : text) saved += c == '\n' ? line_end : std::string(1, c);
    const Skill skill = read_skill(write("pdf/SKILL.md", saved));
    RC_ASSERT(skill.name + '|' + skill.description + '|' + skill.body ==
              "pdf|Reads PDF files.|  One\n\n---\nTwo");
  }));
}

TEST_F(Skills, ABrokenOneIsReportedWithItsLine) {
  const std::vector<std::array<std::string, 2>> cases{
      {"", "1: it must start with ---"},
      {"\n# PDF", "2: it must start with ---"},
      {"---\nname: pdf\n", "1: the front matter has no closing ---"},
      {"---\nname: pdf\n---\n", "1: the front matter has no 'description'"},
      {"---\nname: pdf\ndescription: Use when: asked\n---\n", "3: the front matter is not YAML"},
      {"---\nname: pdf\ndescription: [a]\n---\n", "3: 'description' must be some text"},
      {"---\nname: pdf\ndescription: a\nname: pdf\n---\n", "4: 'name' is given twice"},
      {"---\nname: pdf\ndescription: \"a\n---\n", "3: the front matter is not YAML"},
      {plain("My PDF"), "2: 'name' must be"},
      {plain("doc"), "2: 'name' is doc, and must be that of its folder, pdf"},
      {plain("pdf", "caf\xE9"), "1: it is not text in UTF-8"},
      {plain("pdf", std::string(1 << 20, 'x')), "1: it is larger than"}};
  for (const auto& [text, expected] : cases) EXPECT_THAT(failure(text), StartsWith(expected));
}

TEST_F(Skills, AFolderFollowsItsEditsAndLoadsTheWholeOnes) {
  write("team/pdf/SKILL.md", plain("pdf"));
  write("sql/skill.md", "broken");
  write("team/sql/SKILL.md", plain("sql"));
  SkillFolder folder(root.path());
  const auto first = folder.current();
  EXPECT_EQ(folder.current(), first);
  EXPECT_TRUE(first->find("PDF"));
  EXPECT_FALSE(first->find("sql"));
  EXPECT_THAT(first->unknown("sql"), HasSubstr("is broken"));

  write("sql/skill.md", plain("sql"));
  std::filesystem::remove_all(root.path() / "team");
  EXPECT_EQ(folder.current()->unknown("pdf"), "there is no Skill 'pdf'; the known ones are sql");
}

TEST_F(Skills, TheirFilesCannotReachOutsideTheFolder) {
  const Skill skill = read_skill(write("pdf/SKILL.md", plain("pdf")));
  const std::filesystem::path secret = write("pdf-private/key.txt", "secret");
  write("pdf/references/forms.md", "Forms\r\n");
  write("pdf/.env", "secret");
  std::filesystem::create_symlink(secret, root.path() / "pdf/link.txt");
  std::filesystem::create_directory_symlink(secret.parent_path(), root.path() / "pdf/folder");

  EXPECT_EQ(read_skill_file(skill, "./references/forms.md"), "Forms\n");
  for (const std::string& path : {secret.string(),
                                  {"../pdf-private/key.txt"},
                                  {"references/../../pdf-private/key.txt"},
                                  {"link.txt"},
                                  {"folder/key.txt"},
                                  {".env"},
                                  {"references"}}) {
    EXPECT_THAT([&] { read_skill_file(skill, path); },
                ::testing::ThrowsMessage<Error>(::testing::EndsWith("It has: references/forms.md")))
        << path;
  }
}

}  // namespace
}  // namespace reprise::testing
