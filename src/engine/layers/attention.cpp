#include <vector>

#include "engine/layers/blocks.h"

namespace reprise::layers {
namespace {

// Makes the queries and keys by which sparse attention chooses its positions.
class Indexer {
 public:
  Indexer(Loader& loader, const Site& site) : site_(site), spec_(site.spec.attention.indexer) {
    constexpr size_t kTokens = arch::IndexerSpec::kBlockTokens;
    const std::string name = site.prefix + "indexer.";
    const size_t size = spec_.head_size;
    query_ = loader.linear(name + "q_proj", spec_.heads * size, site.spec.hidden_size);
    key_ = loader.linear(name + "k_proj", size, site.spec.hidden_size);
    query_norm_ = loader.vector(name + "q_norm.weight", size);
    key_norm_ = loader.vector(name + "k_norm.weight", size);
    mean_ = loader.filter(std::vector(kTokens, 1.0F / kTokens), size);
    queries_ = loader.buffer("index queries", spec_.heads * size);
    keys_ = loader.buffer("index keys", size);
  }

  Tensor queries() const { return queries_; }

  void run(Backend& ops, Tensor input) const {
    ops.project(input, {{query_, queries_}, {key_, keys_}});
    ops.convolve(keys_, mean_);
    prepare(ops, keys_, key_norm_, site_.block_angles);
    ops.store_index(site_.kv, keys_);
    prepare(ops, queries_, query_norm_, site_.angles);
  }

 private:
  void prepare(Backend& ops, Tensor heads, VectorId norm, Tensor angles) const {
    ops.rms_norm(heads, norm, site_.spec.norm_epsilon, heads);
    ops.rotate(site_.spec.attention.rope, angles, spec_.head_size, heads);
  }

  const Site& site_;
  const arch::IndexerSpec& spec_;
  Linear query_, key_;
  VectorId query_norm_, key_norm_;
  Convolution mean_;
  Tensor queries_, keys_;
};

class AttentionBlock final : public AttendingBlock {
 public:
  AttentionBlock(Loader& loader, const Site& site)
      : site_(site), spec_(site.spec.attention_of(site.layer)) {
    const std::string name = site.prefix + "attn_";
    const size_t hidden_size = site.spec.hidden_size;
    const size_t queries = spec_.heads * spec_.head_size;
    const size_t keys = spec_.kv_heads * spec_.head_size;
    const size_t projected = spec_.is_gated ? 2 * queries : queries;
    loader.split(name + "qkv", {{name + "q", projected}, {name + "k", keys}, {name + "v", keys}},
                 hidden_size);
    queries_ = loader.buffer("queries", queries);
    projected_ = spec_.is_gated ? loader.buffer("projected", projected) : queries_;
    projections_ = {{loader.linear(name + "q", projected, hidden_size), projected_}};
    if (site.layer.stores_kv()) {
      load_kv(loader, name, keys);
    } else {
      // Some files have these all the same.
      for (const char* unused : {"k.", "v.", "k_norm."}) loader.ignore(name + unused);
    }
    output_ = loader.linear(name + "output", hidden_size, queries);
    if (spec_.normalizes) query_norm_ = loader.vector(name + "q_norm.weight", spec_.head_size);
    if (spec_.has_sinks) sinks_ = loader.vector(name + "sinks.weight", spec_.heads);
    if (spec_.indexer.head_size > 0) indexer_.emplace(loader, site_);
    attended_ = loader.buffer("mixed", queries);
    gates_ = loader.buffer("gates", spec_.is_gated ? queries : 0);
  }

  void run(Step& step, Tensor input, Tensor output) const override {
    Backend& ops = step.backend();
    if (indexer_) indexer_->run(ops, input);
    const Tensor index_queries = indexer_ ? indexer_->queries() : Tensor();
    ops.project(input.spent(), projections_);
    if (spec_.is_gated) {
      const Runs heads = projected_.parts(spec_.heads);
      ops.copy(heads.columns(0, spec_.head_size), queries_.parts(spec_.heads));
      ops.copy(heads.columns(spec_.head_size, spec_.head_size), gates_.parts(spec_.heads));
    }
    if (site_.layer.stores_kv()) {
      store_projected(step);
      step.drop_finished({queries_, gates_, index_queries});
    }

    prepare(ops, queries_, query_norm_);
    ops.attend({site_.kv, spec_.scoring, sinks_, index_queries}, queries_, attended_);
    step.observe_queries(site_.kv, queries_);
    if (spec_.is_gated) ops.sigmoid_gate(attended_, gates_);
    ops.project(attended_.spent(), {{output_, output}});
  }

  void store(Step& step, Tensor input) const override {
    step.backend().project(input.spent(), std::span(projections_).subspan(1));
    store_projected(step);
    step.drop_finished({});
  }

 private:
  void load_kv(Loader& loader, const std::string& name, size_t keys) {
    const size_t hidden_size = site_.spec.hidden_size;
    keys_ = loader.buffer("keys", keys);
    values_ = loader.buffer("values", keys);
    projections_.push_back({loader.linear(name + "k", keys, hidden_size), keys_});
    if (!spec_.keys_are_values)
      projections_.push_back({loader.linear(name + "v", keys, hidden_size), values_});
    if (spec_.normalizes) key_norm_ = loader.vector(name + "k_norm.weight", spec_.head_size);
    if (spec_.normalizes_values) value_norm_ = loader.constant(1, spec_.head_size);
  }

  void store_projected(Step& step) const {
    Backend& ops = step.backend();
    if (spec_.normalizes_values) {
      ops.rms_norm(spec_.keys_are_values ? keys_ : values_, value_norm_, site_.spec.norm_epsilon,
                   values_);
    }
    prepare(ops, keys_, key_norm_);
    step.observe_values(site_.kv, values_);
    ops.store(site_.kv, keys_, values_);
  }

  void prepare(Backend& ops, Tensor heads, VectorId norm) const {
    if (spec_.normalizes) ops.rms_norm(heads, norm, site_.spec.norm_epsilon, heads);
    if (site_.layer.rotates) ops.rotate(spec_.rope, site_.angles, spec_.head_size, heads);
  }

  Site site_;
  const arch::AttentionSpec& spec_;
  std::vector<Projection> projections_;  // The queries' comes first.
  Linear output_;
  std::optional<Indexer> indexer_;
  VectorId query_norm_, key_norm_, value_norm_;
  std::optional<VectorId> sinks_;
  Tensor projected_, queries_, gates_, keys_, values_, attended_;
};

}  // namespace

std::unique_ptr<AttendingBlock> load_attention(Loader& loader, const Site& site) {
  return std::make_unique<AttentionBlock>(loader, site);
}

}  // namespace reprise::layers
