#include "engine/layers/blocks.h"

namespace reprise::layers {
namespace {

class AttentionBlock final : public Block {
 public:
  AttentionBlock(Loader& loader, const Site& site) : site_(site), spec_(site.spec.attention) {
    const std::string name = site.prefix + "attn_";
    const size_t width = site.spec.width;
    const size_t queries = spec_.heads * spec_.head_size;
    const size_t keys = spec_.kv_heads * spec_.head_size;
    const size_t projected = spec_.is_gated ? 2 * queries : queries;
    loader.split(name + "qkv", {{name + "q", projected}, {name + "k", keys}, {name + "v", keys}},
                 width);
    query_ = loader.linear(name + "q", projected, width);
    key_ = loader.linear(name + "k", keys, width);
    value_ = loader.linear(name + "v", keys, width);
    output_ = loader.linear(name + "output", width, queries);
    if (spec_.normalizes) {
      query_norm_ = loader.vector(name + "q_norm.weight", spec_.head_size);
      key_norm_ = loader.vector(name + "k_norm.weight", spec_.head_size);
    }
    queries_ = loader.buffer("queries", queries);
    keys_ = loader.buffer("keys", keys);
    values_ = loader.buffer("values", keys);
    attended_ = loader.buffer("mixed", queries);
    projected_ = spec_.is_gated ? loader.buffer("projected", projected) : queries_;
    gates_ = loader.buffer("gates", spec_.is_gated ? queries : 0);
  }

  void run(Step& step, Tensor input, Tensor output) const override {
    Backend& ops = step.backend();
    ops.project(input, {{query_, projected_}, {key_, keys_}, {value_, values_}});
    if (spec_.is_gated) ops.deinterleave(projected_, spec_.head_size, queries_, gates_);
    prepare(ops, keys_, key_norm_);
    if (step.is_probed()) ops.compare(site_.kv_layer, values_);
    ops.store(site_.kv_layer, keys_, values_);
    step.drop_finished({queries_, gates_});

    prepare(ops, queries_, query_norm_);
    ops.attend(site_.kv_layer, spec_.scoring, queries_, attended_, step.is_heeded());
    if (spec_.is_gated) ops.sigmoid_gate(attended_, gates_);
    ops.project(attended_, {{output_, output}});
  }

 private:
  void prepare(Backend& ops, Tensor heads, VectorId norm) const {
    if (spec_.normalizes) ops.rms_norm(heads, norm, site_.spec.norm_epsilon, heads);
    if (site_.layer.rotates) ops.rotate(site_.spec.rope, site_.angles, spec_.head_size, heads);
  }

  Site site_;
  const arch::AttentionSpec& spec_;
  Linear query_, key_, value_, output_;
  VectorId query_norm_, key_norm_;
  Tensor projected_, queries_, gates_, keys_, values_, attended_;
};

}  // namespace

std::unique_ptr<Block> load_attention(Loader& loader, const Site& site) {
  return std::make_unique<AttentionBlock>(loader, site);
}

}  // namespace reprise::layers
