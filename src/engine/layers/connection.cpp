#include "engine/layers/connection.h"

#include <optional>
#include <vector>

#include "engine/layers/grouped_norm.h"

namespace reprise::layers {
namespace {

class NormConnection final : public Connection {
 public:
  NormConnection(Loader& loader, const Site& site, const std::string& before,
                 const std::string& after)
      : spec_(site.spec),
        residual_(site.residual),
        normed_(loader.buffer("normed", spec_.hidden_size)) {
    if (!before.empty()) before_ = loader.vector(site.prefix + before + ".weight", normed_.size);
    if (!after.empty()) after_ = loader.vector(site.prefix + after + ".weight", normed_.size);
  }

  Tensor read(Backend& ops) const override {
    if (!before_) return residual_;
    ops.rms_norm(residual_, *before_, spec_.norm_epsilon, normed_);
    return normed_;
  }

  void write(Backend& ops, Tensor update) const override {
    if (after_) ops.rms_norm(update, *after_, spec_.norm_epsilon, update);
    ops.add(residual_, update, spec_.residual_scale);
  }

 private:
  const arch::ModelSpec& spec_;
  Tensor residual_, normed_;
  std::optional<VectorId> before_, after_;
};

class HyperConnection final : public Connection {
 public:
  HyperConnection(Loader& loader, const Site& site, const std::string& name, bool writes)
      : streams_(site.spec.streams),
        norm_(loader, name + "_norm", streams_, site.spec.hidden_size, site.spec.norm_epsilon),
        residual_(site.residual),
        wide_(loader.buffer("streams", residual_.size)),
        gates_(loader.buffer("stream gates", residual_.size)),
        low_(loader.buffer("low streams", site.spec.connection_rank)),
        shares_(stream_shares(loader, site.spec)),
        mixed_(loader.buffer("normed", site.spec.hidden_size)),
        up_(loader.linear(name + "_up", residual_.size, low_.size)) {
    loader.split(name + "_down_inject", {{name + "_down", low_.size}, {name + "_inject", streams_}},
                 residual_.size);
    down_.push_back({loader.linear(name + "_down", low_.size, residual_.size), low_});
    if (writes)
      down_.push_back({loader.linear(name + "_inject", streams_, residual_.size), shares_});
  }

  Tensor read(Backend& ops) const override {
    norm_.run(ops, residual_, wide_);
    ops.project(wide_, down_);
    ops.scale(low_, mean_factor());
    ops.activate(low_, Activation::kSilu);
    ops.project(low_.spent(), {{up_, gates_}});
    ops.sigmoid_gate(wide_, gates_);
    const Runs streams = wide_.parts(streams_);
    ops.copy(streams[0], mixed_);
    for (size_t stream = 1; stream < streams_; ++stream) ops.add(mixed_, streams[stream], 1);
    ops.scale(mixed_, mean_factor());
    return mixed_;
  }

  void write(Backend& ops, Tensor update) const override {
    ops.copy(update.repeated(streams_), wide_.parts(streams_));
    ops.scale(shares_, mean_factor());
    ops.sigmoid_gate(wide_, shares_);
    ops.add(residual_, wide_.spent(), 2);
  }

 private:
  float mean_factor() const { return 1 / static_cast<float>(streams_); }

  size_t streams_;
  GroupedNorm norm_;
  Tensor residual_, wide_, gates_, low_, shares_, mixed_;
  std::vector<Projection> down_;
  Linear up_;
};

}  // namespace

std::unique_ptr<Connection> load_norms(Loader& loader, const Site& site, const std::string& before,
                                       const std::string& after) {
  return std::make_unique<NormConnection>(loader, site, before, after);
}

std::unique_ptr<Connection> load_hyper_connection(Loader& loader, const Site& site,
                                                  const std::string& name, bool writes) {
  return std::make_unique<HyperConnection>(loader, site, site.prefix + name, writes);
}

Tensor stream_shares(Loader& loader, const arch::ModelSpec& spec) {
  return spec.streams > 1 ? loader.buffer("stream shares", spec.streams) : Tensor();
}

}  // namespace reprise::layers
