#include "engine/layers/blocks.h"

namespace reprise::layers {
namespace {

class AttentionBlock final : public Block {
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
    query_ = loader.linear(name + "q", projected, hidden_size);
    if (site.layer.stores_kv()) {
      load_kv(loader, name, keys);
    } else {
      // Some files have these all the same.
      for (const char* unused : {"k.", "v.", "k_norm."}) loader.ignore(name + unused);
    }
    output_ = loader.linear(name + "output", hidden_size, queries);
    if (spec_.normalizes) query_norm_ = loader.vector(name + "q_norm.weight", spec_.head_size);
    if (spec_.has_sinks) sinks_ = loader.vector(name + "sinks.weight", spec_.heads);
    queries_ = loader.buffer("queries", queries);
    attended_ = loader.buffer("mixed", queries);
    projected_ = spec_.is_gated ? loader.buffer("projected", projected) : queries_;
    gates_ = loader.buffer("gates", spec_.is_gated ? queries : 0);
  }

  void run(Step& step, Tensor input, Tensor output) const override {
    Backend& ops = step.backend();
    project(ops, input.spent());
    if (spec_.is_gated) ops.deinterleave(projected_, spec_.head_size, queries_, gates_);
    if (site_.layer.stores_kv()) store(step);

    prepare(ops, queries_, query_norm_);
    ops.attend({site_.kv, spec_.scoring, sinks_}, queries_, attended_);
    step.observe_queries(site_.kv, queries_);
    if (spec_.is_gated) ops.sigmoid_gate(attended_, gates_);
    ops.project(attended_.spent(), {{output_, output}});
  }

 private:
  void load_kv(Loader& loader, const std::string& name, size_t keys) {
    key_ = loader.linear(name + "k", keys, site_.spec.hidden_size);
    if (!spec_.keys_are_values) value_ = loader.linear(name + "v", keys, site_.spec.hidden_size);
    if (spec_.normalizes) key_norm_ = loader.vector(name + "k_norm.weight", spec_.head_size);
    if (spec_.normalizes_values) value_norm_ = loader.constant(1, spec_.head_size);
    keys_ = loader.buffer("keys", keys);
    values_ = loader.buffer("values", keys);
  }

  void project(Backend& ops, Tensor input) const {
    if (!site_.layer.stores_kv()) return ops.project(input, {{query_, projected_}});
    if (spec_.keys_are_values) return ops.project(input, {{query_, projected_}, {key_, keys_}});
    ops.project(input, {{query_, projected_}, {key_, keys_}, {value_, values_}});
  }

  void store(Step& step) const {
    Backend& ops = step.backend();
    if (spec_.normalizes_values) {
      ops.rms_norm(spec_.keys_are_values ? keys_ : values_, value_norm_, site_.spec.norm_epsilon,
                   values_);
    }
    prepare(ops, keys_, key_norm_);
    step.observe_values(site_.kv, values_);
    ops.store(site_.kv, keys_, values_);
    step.drop_finished({queries_, gates_});
  }

  void prepare(Backend& ops, Tensor heads, VectorId norm) const {
    if (spec_.normalizes) ops.rms_norm(heads, norm, site_.spec.norm_epsilon, heads);
    if (site_.layer.rotates) ops.rotate(spec_.rope, site_.angles, spec_.head_size, heads);
  }

  Site site_;
  const arch::AttentionSpec& spec_;
  Linear query_, key_, value_, output_;
  VectorId query_norm_, key_norm_, value_norm_;
  std::optional<VectorId> sinks_;
  Tensor projected_, queries_, gates_, keys_, values_, attended_;
};

}  // namespace

std::unique_ptr<Block> load_attention(Loader& loader, const Site& site) {
  return std::make_unique<AttentionBlock>(loader, site);
}

}  // namespace reprise::layers
