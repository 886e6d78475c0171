#include "engine/layers/blocks.h"

namespace reprise::layers {
namespace {

// Each head's key matrix is applied to its query, and its value matrix to its result. So pages hold
// only the latent. A prefill takes this form too, since the other would round otherwise.
class LatentAttentionBlock final : public Block {
 public:
  LatentAttentionBlock(Loader& loader, const Site& site)
      : site_(site), spec_(site.spec.attention), latent_(spec_.latent) {
    const std::string name = site.prefix + "attn_";
    const size_t hidden_size = site.spec.hidden_size;
    const size_t heads = spec_.heads;
    const size_t queries = heads * (latent_.key_size + spec_.rope.size());
    const size_t rank = latent_.query_rank;
    projected_ = loader.buffer("projected", queries);
    if (rank > 0) {
      query_ = {loader.linear(name + "q_a", rank, hidden_size), loader.buffer("low queries", rank)};
      query_norm_ = loader.vector(name + "q_a_norm.weight", rank);
      query_up_ = loader.linear(name + "q_b", queries, rank);
    } else {
      query_ = {loader.linear(name + "q", queries, hidden_size), projected_};
    }
    key_ = {loader.linear(name + "kv_a_mqa", spec_.head_size, hidden_size),
            loader.buffer("values", spec_.head_size)};
    key_norm_ = loader.vector(name + "kv_a_norm.weight", latent_.kv_rank);
    absorb_ = loader.matrix(name + "k_b.weight", heads * latent_.kv_rank, latent_.key_size);
    expand_ = loader.matrix(name + "v_b.weight", heads * latent_.value_size, latent_.kv_rank);
    output_ = loader.linear(name + "output", hidden_size, heads * latent_.value_size);
    keys_ = loader.buffer("keys", spec_.head_size);
    queries_ = loader.buffer("queries", heads * spec_.head_size);
    attended_ = loader.buffer("attended", heads * spec_.head_size);
    mixed_ = loader.buffer("mixed", heads * latent_.value_size);
  }

  void run(Step& step, Tensor input, Tensor output) const override {
    Backend& ops = step.backend();
    const float epsilon = site_.spec.norm_epsilon;
    const size_t rotated = spec_.rope.size();
    ops.project(input.spent(), {query_, key_});
    ops.rms_norm(key_.output.columns(0, latent_.kv_rank), key_norm_, epsilon,
                 keys_.columns(rotated, latent_.kv_rank));
    ops.copy(key_.output.columns(latent_.kv_rank, rotated), keys_.columns(0, rotated));
    ops.rotate(spec_.rope, site_.angles, spec_.head_size, keys_);
    step.observe_values(site_.kv, keys_);
    ops.store(site_.kv, keys_, {});
    step.drop_finished({query_.output});

    if (latent_.query_rank > 0) {
      ops.rms_norm(query_.output, query_norm_, epsilon, query_.output);
      ops.project(query_.output.spent(), {{query_up_, projected_}});
    }
    const Runs projected = projected_.parts(spec_.heads);
    const Runs queries = queries_.parts(spec_.heads);
    ops.project_heads(projected.columns(0, latent_.key_size), absorb_,
                      queries.columns(rotated, latent_.kv_rank));
    ops.copy(projected.columns(latent_.key_size, rotated), queries.columns(0, rotated));
    ops.rotate(spec_.rope, site_.angles, spec_.head_size, queries_);
    ops.attend({site_.kv, spec_.scoring}, queries_, attended_);
    step.observe_queries(site_.kv, queries_);
    ops.project_heads(attended_.parts(spec_.heads).columns(rotated, latent_.kv_rank), expand_,
                      mixed_.parts(spec_.heads));
    ops.project(mixed_.spent(), {{output_, output}});
  }

 private:
  Site site_;
  const arch::AttentionSpec& spec_;
  const arch::LatentSpec& latent_;
  Projection query_, key_;
  Linear query_up_, output_;
  VectorId query_norm_, key_norm_;
  MatrixId absorb_, expand_;
  Tensor projected_, keys_, queries_, attended_, mixed_;
};

}  // namespace

std::unique_ptr<Block> load_latent_attention(Loader& loader, const Site& site) {
  return std::make_unique<LatentAttentionBlock>(loader, site);
}

}  // namespace reprise::layers
