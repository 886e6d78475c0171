#include "dashboard/page.h"

#include <fmt/format.h>

#include <string_view>
#include <utility>

#include "base/digest.h"

namespace reprise::dashboard {
namespace {

constexpr std::string_view kHead = R"(<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="color-scheme" content="light dark">
<title>reprise</title>
<link rel="icon" href="data:,">
)";
constexpr std::string_view kBody =
#include <dashboard.html.inc>
    ;
constexpr std::string_view kStyle =
#include <dashboard.css.inc>
    ;
// A page's script is these, then a source of data, and then the app.
constexpr std::string_view kViews =
#include <conversation.js.inc>
#include <elements.js.inc>
#include <overview.js.inc>
#include <requests.js.inc>
    ;
constexpr std::string_view kServerSource =
#include <server_source.js.inc>
    ;
constexpr std::string_view kLogSource =
#include <log_source.js.inc>
    ;
constexpr std::string_view kApp =
#include <app.js.inc>
    ;

// JSON that cannot end the element that it stands in.
std::string script_text(const Json& value) {
  std::string text;
  for (const char c : dump_json(value)) c == '<' ? text += "\\u003c" : text += c;
  return text;
}

}  // namespace

std::vector<File> served_files() {
  constexpr std::string_view kLinks = R"(<link rel="stylesheet" href="dashboard.css">
<script type="module" src="dashboard.js"></script>
)";
  return {{"/", fmt::format("{}{}{}", kHead, kLinks, kBody), "text/html; charset=utf-8"},
          {"/dashboard.css", std::string(kStyle), "text/css; charset=utf-8"},
          {"/dashboard.js", fmt::format("{}{}{}", kViews, kServerSource, kApp),
           "text/javascript; charset=utf-8"}};
}

// Each record is a list of values, and the keys are given once.
LogPage::LogPage(std::filesystem::path path)
    : path_(std::move(path)), file_(fmt::format("{}.{}.part", path_.string(), random_hex(8))) {
  Json keys = Json::array({"place"});
  const Json fields = insight::record_json({});
  for (const auto& [key, value] : fields.items()) keys.push_back(key);
  file_.append(fmt::format(
      R"({}<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; script-src 'unsafe-inline'; style-src 'unsafe-inline'">
<style>{}</style>
{}<script id="records" type="application/json">[{})",
      kHead, kStyle, kBody, dump_json(keys)));
}

LogPage::~LogPage() {
  std::error_code is_gone;
  std::filesystem::remove(file_.path(), is_gone);
}

void LogPage::add(const insight::Record& record, const std::string& place) {
  if (++count_ > kMostRecords) return;
  Json values = Json::array({place});
  for (Json& value : record_json(record)) values.push_back(std::move(value));
  file_.append(",\n" + script_text(values));
}

void LogPage::finish(const std::string& title, std::vector<std::string> notes) {
  if (count_ > kMostRecords)
    notes.push_back(
        fmt::format("This page has the first {} of {} requests.", kMostRecords, count_));
  file_.append(fmt::format(R"(]</script>
<script id="about" type="application/json">{}</script>
<script type="module">{}{}{}</script>
)",
                           script_text({{"title", title}, {"notes", notes}}), kViews, kLogSource,
                           kApp));
  file_.commit(path_);
}

}  // namespace reprise::dashboard
