#include "bench/semantic.h"

#include <algorithm>
#include <map>
#include <random>
#include <sstream>

#include "base/clock.h"
#include "base/files.h"
#include "bench/pairs.h"
#include "bench/plot.h"

namespace reprise::bench {
namespace {

// An answer that would be served above some similarity.
struct Offer {
  float similarity;
  bool is_right;
};

Json offers_above(const std::vector<Offer>& offers, double least) {
  size_t hits = 0;
  size_t wrong = 0;
  for (const Offer& offer : offers) {
    if (offer.similarity < static_cast<float>(least)) continue;
    ++hits;
    wrong += offer.is_right ? 0 : 1;
  }
  return {{"hits", hits}, {"wrong_hits", wrong}};
}

// Of the file's own words, so that they lie among its questions.
void add_made_up(semantic::Matcher& cache, const std::vector<Pair>& pairs, size_t count) {
  constexpr size_t kWords = 8;
  std::vector<std::string> words;
  for (const Pair& pair : pairs) {
    std::istringstream text(pair.stored);
    for (std::string word; text >> word;) words.push_back(word);
  }
  std::mt19937 random(1);  // NOLINT(cert-msc51-cpp): the same in every run.
  for (size_t made = 0; made < count && !words.empty(); ++made) {
    std::string question;
    for (size_t i = 0; i < kWords; ++i) question += words[random() % words.size()] + ' ';
    cache.add("", cache.prepare("", question), "made up", "");
  }
}

void plot_curves(const SemanticOptions& options, const Json& report) {
  Plot plot{"Wrong hits, % of pairs", "Hits, % of pairs"};
  const double percent = 100 / report.at("pairs").get<double>();
  for (const auto& [key, name] : {std::pair{"verified", "reprise"}, {"plain", "threshold alone"}}) {
    Plot::Line& line = plot.lines.emplace_back(name);
    for (const Json& row : report.at("curve")) {
      if (!row.contains(key)) continue;
      const bool is_noted = plot.lines.size() > 1 || line.points.empty();
      line.points.push_back({percent * row.at(key).at("wrong_hits").get<double>(),
                             percent * row.at(key).at("hits").get<double>(),
                             is_noted ? dump_json(row.at("similarity")) : ""});
    }
  }
  write_plots(options.plot, std::filesystem::path(options.file).filename(), {plot});
}

}  // namespace

Json run_semantic(const SemanticOptions& options) {
  std::vector<Pair> pairs = read_pairs(options.file);
  pairs.resize(std::min(pairs.size(), options.limit));
  if (options.entries > 0 && pairs.front().label)
    throw Error("--entries needs pairs without labels, since a labelled pair is stored alone");
  const TemporaryFolder folder;
  semantic::Options settings = options.cache;
  settings.limits.tenant_bytes = SIZE_MAX;
  semantic::Matcher cache(settings, options.cache_folder, semantic::Store::path_in(folder.path()),
                          unix_seconds);

  // An entry's id is its question, so equal ones count as one.
  const auto context = [&](size_t index) {
    return pairs[index].label ? std::to_string(index) : "";
  };
  for (size_t i = 0; i < pairs.size(); ++i) {
    const semantic::Lookup stored = cache.prepare(context(i), pairs[i].stored);
    pairs[i].stored = stored.question;
    cache.add("", stored, stored.question, "");
  }
  add_made_up(cache, pairs, options.entries - std::min(options.entries, cache.store().count()));
  const Clock::time_point restart = Clock::now();
  cache.find("", "The first search starts the graph.");
  const double first_ms = milliseconds_since(restart);
  cache.index().wait_until_built();
  const double graph_ms = milliseconds_since(restart);

  std::vector<Offer> verified;
  std::vector<Offer> plain;
  std::vector<double> times;
  std::map<std::string, size_t> misses;
  Json wrong = Json::array();
  for (size_t i = 0; i < pairs.size(); ++i) {
    const auto is_right = [&](const std::string& id) {
      return pairs[i].label.value_or(id == pairs[i].stored);
    };
    const Clock::time_point start = Clock::now();
    const semantic::Lookup found = cache.find(context(i), pairs[i].asked);
    times.push_back(milliseconds_since(start));
    plain.push_back({found.nearest_similarity, is_right(found.nearest_id)});
    if (!found.hit) {
      ++misses[found.reason];
      continue;
    }
    verified.push_back({found.similarity, is_right(found.hit->id)});
    if (!verified.back().is_right)
      wrong.push_back({{"asked", pairs[i].asked}, {"stored", found.hit->question}});
  }

  Json report = {{"pairs", pairs.size()}};
  report.update(offers_above(verified, 0));
  std::ranges::sort(times);
  report.update({{"misses", misses},
                 {"entries", cache.store().count()},
                 {"lookup_ms",
                  {{"median", times[times.size() / 2]},
                   {"p90", times[times.size() * 90 / 100]},
                   {"p99", times[times.size() * 99 / 100]},
                   {"without_graph", first_ms}}},
                 {"graph_ms", graph_ms},
                 {"wrong", std::move(wrong)}});
  for (const double least : {0.7, 0.82, 0.86, 0.9, 0.93, 0.95, 0.97, 0.99}) {
    Json row = {{"similarity", least}, {"plain", offers_above(plain, least)}};
    if (static_cast<float>(least) >= options.cache.similarity)
      row["verified"] = offers_above(verified, least);
    report["curve"].push_back(std::move(row));
  }
  if (!options.plot.empty()) plot_curves(options, report);
  return report;
}

std::string semantic_table(const Json& report) {
  const auto pairs = report.at("pairs").get<double>();
  const auto hits = report.at("hits").get<double>();
  const auto wrong = report.at("wrong_hits").get<double>();
  const Json& times = report.at("lookup_ms");
  std::string text = fmt::format(
      "{} pairs: {} hits ({:.1f}%), {} wrong ({:.1f}% of hits, {:.1f}% of pairs)\n"
      "A lookup among {} entries: {:.1f} ms at the median, {:.1f} ms at p99\nMisses: {}",
      pairs, hits, 100 * hits / pairs, wrong, 100 * wrong / std::max(hits, 1.0),
      100 * wrong / pairs, dump_json(report.at("entries")), times.at("median").get<double>(),
      times.at("p99").get<double>(), pairs - hits);
  for (const auto& [reason, count] : report.at("misses").items())
    text += fmt::format(", {} {}", reason, dump_json(count));
  constexpr const char* kRow = "\n{:<12}{:>10}{:>8}{:>18}{:>8}";
  text += '\n' + fmt::format(kRow, "similarity", "hits", "wrong", "threshold alone", "wrong");
  for (const Json& row : report.at("curve")) {
    const auto cell = [&](const char* way, const char* key) {
      return row.contains(way) ? dump_json(row.at(way).at(key)) : "";
    };
    text += fmt::format(kRow, dump_json(row.at("similarity")), cell("verified", "hits"),
                        cell("verified", "wrong_hits"), cell("plain", "hits"),
                        cell("plain", "wrong_hits"));
  }
  return text;
}

}  // namespace reprise::bench
