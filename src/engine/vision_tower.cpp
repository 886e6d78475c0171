#include "engine/vision_tower.h"

#include <dlfcn.h>

#include <algorithm>
#include <cmath>

#include "base/digest.h"
#include "base/error.h"
#include "base/files.h"
#include "engine/build.h"
#include "engine/llama/fingerprint.h"
#include "engine/llama/library.h"
#include "model/libllama.h"

namespace reprise {
namespace {

// Any model scales an image of this size down to its most tokens.
constexpr ImageSize kHugeImage{8192, 8192};

std::vector<const mtmd_input_chunk*> chunks_of(const mtmd::input_chunks_ptr& chunks) {
  std::vector<const mtmd_input_chunk*> all(mtmd_input_chunks_size(chunks.get()));
  for (size_t index = 0; index < all.size(); ++index)
    all[index] = mtmd_input_chunks_get(chunks.get(), index);
  return all;
}

bool is_tile(const mtmd_input_chunk* chunk) {
  return mtmd_input_chunk_get_type(chunk) == MTMD_INPUT_CHUNK_TYPE_IMAGE;
}

}  // namespace

VisionTower::VisionTower(const GgufFile& projector, const GgufFile& model, const Options& options) {
  start_libllama();
  ggml_log_callback log = nullptr;
  void* user = nullptr;
  llama_log_get(&log, &user);
  mtmd_log_set(log, user);
  if (projector.number("clip.has_vision_encoder").value_or(0) == 0)
    throw Error("{} holds no vision tower", projector.path().string());
  llama_model_params shell = params_without_weights();
  shell.no_alloc = true;
  shell_.reset(llama_model_load_from_file(model.path().c_str(), shell));
  if (!shell_) throw Error("libllama cannot read the model: {}", first_ggml_error());
  hidden_size_ = static_cast<size_t>(llama_model_n_embd(shell_.get()));
  if (llama_model_n_embd_inp(shell_.get()) != llama_model_n_embd(shell_.get()))
    throw Error("the model feeds images to several of its layers, which no engine here does");

  mtmd_context_params params = mtmd_context_params_default();
  params.use_gpu = options.may_use_gpu && !llama::Library::get().gpus.empty();
  params.n_threads = static_cast<int>(options.threads);
  params.print_timings = false;
  const auto load = [&] {
    context_.reset();
    capture_ggml_log();
    context_.reset(mtmd_init_from_file(projector.path().c_str(), shell_.get(), params));
    projector.check_unchanged();
    if (!context_)
      throw Error("libmtmd cannot load {}: {}", projector.path().string(), first_ggml_error());
  };
  size_t most_tokens = options.max_tokens;
  // libmtmd refuses a least size unless the tower's own limit is above it, and some state none.
  if (options.min_tokens > 0 && most_tokens == 0) {
    load();
    for (const ImageLayout::Tile& tile : layout(kHugeImage).tiles) most_tokens += tile.tokens;
    most_tokens = std::max(most_tokens, options.min_tokens);
  }
  if (options.min_tokens > 0) params.image_min_tokens = static_cast<int>(options.min_tokens);
  if (most_tokens > 0) params.image_max_tokens = static_cast<int>(most_tokens);
  load();

  for (const std::string& name : projector.tensor_names())
    weight_bytes_ += projector.tensor(name)->bytes();
  if (params.use_gpu) {
    device_ = llama::Library::get().gpus;
    // The engine will take what is left of the GPU, so the largest working memory is taken now.
    encode(kHugeImage, std::vector<uint8_t>(size_t{3} * kHugeImage.width * kHugeImage.height),
           [] { return true; });
  }
  const MappedFile library(library_of(dlsym(RTLD_DEFAULT, "mtmd_init_from_file")));
  fingerprint_ =
      fmt::format("{} {} {} {} {} {} {}", vision_build(), llama::library_fingerprint(),
                  quick_hash_128_hex(library.bytes()), device_,
                  llama::cpu_fingerprint(options.threads), options.min_tokens, options.max_tokens);
}

// Other shapes than a square may come nearer to the limit of tokens. The narrowest may pass it,
// since its short side stays one token wide.
size_t VisionTower::longest_uncut() const {
  const ImageLayout huge = layout(kHugeImage);
  if (huge.is_causal) return 0;
  const size_t square = std::ranges::max(huge.tiles, {}, &ImageLayout::Tile::tokens).tokens;
  const size_t limit = square + (2 * static_cast<size_t>(std::sqrt(square))) + 1;
  return std::max(limit, static_cast<size_t>(std::sqrt(ImageSize::kMaxAspect * limit)) + 1);
}

bool VisionTower::needs_any_image() const {
  return mtmd_decode_use_mrope(context_.get()) ||
         mtmd_decode_use_non_causal(context_.get(), nullptr);
}

mtmd::input_chunks_ptr VisionTower::split(ImageSize size, const uint8_t* rgb) const {
  const mtmd::bitmap_ptr bitmap(mtmd_bitmap_init(size.width, size.height, rgb));
  mtmd::input_chunks_ptr chunks(mtmd_input_chunks_init());
  const mtmd_input_part part{.bitmap = bitmap.get()};
  const mtmd_input_part* parts = &part;
  capture_ggml_log();
  if (mtmd_tokenize_from_parts(context_.get(), chunks.get(), &parts, 1, false) != 0)
    throw Error("the model cannot take {} by {} pixels ({})", size.width, size.height,
                first_ggml_error());
  return chunks;
}

ImageLayout VisionTower::layout(ImageSize size) const {
  const bool has_axes = mtmd_decode_use_mrope(context_.get());
  ImageLayout layout{.is_causal = !mtmd_decode_use_non_causal(context_.get(), nullptr)};
  const mtmd::input_chunks_ptr chunks = split(size, nullptr);
  for (const mtmd_input_chunk* chunk : chunks_of(chunks)) {
    size_t count = mtmd_input_chunk_get_n_tokens(chunk);
    if (is_tile(chunk)) {
      layout.tiles.push_back({layout.tokens.size(), count});
      layout.tokens.resize(layout.tokens.size() + count);
    } else {
      const Token* marks = mtmd_input_chunk_get_tokens_text(chunk, &count);
      layout.tokens.insert(layout.tokens.end(), marks, marks + count);
    }
    for (size_t i = 0; has_axes && i < count; ++i) {
      const size_t next = layout.positions + i;
      Coordinates& place = layout.coordinates.emplace_back(Coordinates{next, next, next});
      if (!is_tile(chunk)) continue;
      const mtmd_decoder_pos own = mtmd_image_tokens_get_decoder_pos(
          mtmd_input_chunk_get_tokens_image(chunk), static_cast<llama_pos>(layout.positions), i);
      place = {own.t, own.y, own.x};
    }
    layout.positions += static_cast<size_t>(mtmd_input_chunk_get_n_pos(chunk));
  }
  if (std::ranges::count(layout.tokens, LLAMA_TOKEN_NULL) > 0)
    throw Error("the model's vocabulary lacks a token that its vision tower needs");
  return layout;
}

std::optional<std::vector<float>> VisionTower::encode(ImageSize size, std::span<const uint8_t> rgb,
                                                      const std::function<bool()>& is_wanted) {
  std::vector<float> rows;
  const mtmd::input_chunks_ptr chunks = split(size, rgb.data());
  for (const mtmd_input_chunk* chunk : chunks_of(chunks)) {
    if (!is_tile(chunk)) continue;
    if (!is_wanted()) return std::nullopt;
    if (mtmd_encode_chunk(context_.get(), chunk) != 0)
      throw Error("the vision tower has failed: {}", first_ggml_error());
    const float* tile = mtmd_get_output_embd(context_.get());
    rows.insert(rows.end(), tile, tile + (mtmd_input_chunk_get_n_tokens(chunk) * hidden_size_));
  }
  return rows;
}

}  // namespace reprise
