// What the host tells the kernels. Every pointer here is one that the device can follow.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <variant>

#include "engine/cuda/weight_layout.h"

// Launches are compared byte by byte to find their graph, so no byte may be left undefined.
#pragma clang diagnostic push
#pragma clang diagnostic error "-Wpadded"

namespace reprise::cuda {

constexpr int kPageTokens = 64;
/// The positions of one of the indexer's blocks, and the blocks of a page.
constexpr int kIndexedTokens = 4;
constexpr int kPageIndexKeys = kPageTokens / kIndexedTokens;

/// The bits of an F16.
using HalfBits = uint16_t;
using Page = HalfBits*;

/// Rows start at multiples of 16 bytes, and have room up to the next such multiple.
template <class Item>
struct RowsOf {
  Item* first = nullptr;
  int64_t stride = 0;

  constexpr Item* operator[](int row) const { return first + (row * stride); }
};
using Rows = RowsOf<float>;

/// Where a piece of 16 bytes is among rows of 128. The same piece of eight rows is then in
/// different banks of shared memory, and `wgmma` knows this order.
constexpr int swizzled(int row, int piece) {
  return (128 * row) + (16 * (piece ^ (row & 7)));
}

/// The input of a product, as F16 numbers that are filled up to whole chunks with zeros. They go
/// chunk by chunk, with `swizzled` rows, so that a tile's part of a chunk is one copy. Each row was
/// divided by its scale, a power of two, so that no activation is too large.
struct Activations {
  std::byte* halves = nullptr;
  float* scales = nullptr;
  int64_t rows = 0;

  constexpr std::byte* chunk(int index) const { return halves + (index * rows * kInputBytes); }
};

/// A ring of buffers in shared memory.
struct RingShape {
  int stages = 0;
  int stage_bytes = 0;
};

/// The pages of one group of layers, and where one layer's heads are in them. A head has a row of
/// F16 keys for each position, and then the same of values unless they are the keys.
struct KvPlace {
  const Page* tables = nullptr;
  int first_head = 0;
  int page_heads = 0;
  int block_pages = 0;
  int head_size = 0;
  /// As `KvGroup::parts`.
  int parts = 2;
  /// Where the layer's index keys start in a page.
  int index_offset = 0;

  /// `table` is where a sequence's pages would start in `tables`.
  constexpr HalfBits* keys(int table, int head, int position) const {
    const int index = first_head + head;
    const Page page = tables[table + (position / kPageTokens * block_pages) + (index / page_heads)];
    const int64_t row = (index % page_heads * parts * kPageTokens) + (position % kPageTokens);
    return page + (row * head_size);
  }
  constexpr int values_offset() const { return (parts - 1) * kPageTokens * head_size; }
  /// The first dimension of a block's index key. Each next one is `kPageIndexKeys` further on.
  constexpr HalfBits* index_key(int table, int block) const {
    return tables[table + (block / kPageIndexKeys)] + index_offset + (block % kPageIndexKeys);
  }
};

/// A token's place in its sequence, and where that sequence's page table would start.
struct TokenPlace {
  int position = 0;
  int table = 0;
};

struct Choice {
  int expert = 0;
  float weight = 0;
};

// Operations on each row alone. `layers::Backend` describes those that it has too.
namespace row {

/// The stride of rows that are in shared memory. Their `first` is an offset there.
constexpr int64_t kStaged = -1;

/// `weights` are one row for all.
struct Norm {
  Rows input, output, weights;
  int size, run;
  float epsilon;
  int unused = 0;
};

enum class Function : int32_t {  // NOLINT(performance-enum-size): it fills its place.
  kScale,
  kSilu,
  kGelu,
  kTanh,
  kSignedRoot,
  kSquaredRelu,
  // These take an operand.
  kAdd,
  kMultiply,
  kSigmoidGate,
  kSigmoidOfRun,
  kSiluGlu,
  kGeluGlu,
  kClampedGlu,
};

/// target = function(target, operand, factor)
struct Map {
  Rows target, operand;
  Function function;
  int size;
  float factor = 1;
  /// For `kSigmoidOfRun`: how many columns share one of the operand's.
  int run = 1;
};

struct CopyRuns {
  Rows input, output;
  int count, run;
  int input_period, output_period;
};

struct SumRuns {
  Rows input, output;
  int count, run;
};

struct Frequency {
  /// The part of a turn for each position, as a fraction of 2^64.
  uint64_t turn;
  int64_t axis;
};

struct Angles {
  Rows output;
  const Frequency* frequencies;
  const std::array<uint32_t, 3>* coordinates;
  int pairs;
  float magnitude;
};

struct Rotate {
  Rows heads, angles;
  int size, head_size, pairs;
  int is_neighbours;
};

struct Store {
  Rows input;
  KvPlace kv;
  const TokenPlace* places;
  int size;
  /// From a head's keys.
  int offset;
};

/// Of the tokens that end one of the indexer's blocks.
struct StoreIndex {
  Rows input;
  KvPlace kv;
  const TokenPlace* places;
  int64_t size;
};

/// Scales queries so that their product with a key is an exponent of two.
struct PrepareQueries {
  Rows input;
  HalfBits* output;
  const TokenPlace* places;
  int size;
  float factor, temperature;
  int span;
};

struct PrepareProduct {
  Rows input;
  Activations output;
  int64_t size;
};

/// Writes a row of choices, in order of expert.
struct Route {
  Rows scores;
  Choice* choices;
  const float* choice_bias;
  const float* scales;
  int count, active;
  int is_sigmoid, normalizes;
  int groups, active_groups;
};

/// A row of `results` has those of a token's choices, one after another.
struct SumExperts {
  Rows results, output;
  const Choice* choices;
  int size, active;
};

/// Turns steps into decays, and makes the strengths.
struct LinearGates {
  Rows steps, strengths;
  const float* rates;
  int heads, corrects;
};

/// Copies the row of each token that has a target.
struct Save {
  Rows input;
  float* const* targets;
  int size, offset;
};

/// Nothing reads these columns until they are written again. It only steers the plan.
struct Spend {
  Rows rows;
  int64_t size;
};

using AnyOperation =
    std::variant<Norm, Map, CopyRuns, SumRuns, Angles, Rotate, Store, StoreIndex, PrepareQueries,
                 PrepareProduct, Route, SumExperts, LinearGates, Save, Spend>;

struct Operation {
  /// An index into `AnyOperation`.
  int64_t kind = 0;
  std::array<std::byte, 64> operands{};
};

/// Columns that stay in shared memory while a program runs.
struct Staged {
  Rows rows;
  int offset = 0;
  int size = 0;
  int is_fetched = 0;
  int is_stored = 0;
};

}  // namespace row

/// A block runs all operations on one row. Further blocks along y share the columns of a `Map`.
struct RowProgram {
  static constexpr int kMostOperations = 12;
  /// Reductions use the start of shared memory.
  static constexpr int kReductionBytes = 1024;
  /// A norm's sum has a part for each so many columns, whatever the size of the block.
  static constexpr int kPartColumns = 4 * kWarpLanes;
  static constexpr int kMostNormColumns = kReductionBytes / 4 * kPartColumns;

  int count = 0;
  int staged_count = 0;
  std::array<row::Staged, 10> staged{};
  std::array<row::Operation, kMostOperations> operations{};
};

/// Copies the rows at `kept` to the first of `target`. If that is `source`, they ascend.
struct GatherParams {
  Rows source, target;
  const int* kept;
  int count, size;
};

struct LookUpParams {
  Matrix table;
  const int* ids;
  Rows output;
  int64_t size;
};

/// Some choices of one expert, as a run of `Routing::order`.
struct ExpertTile {
  int expert = 0;
  int first = 0;
  int count = 0;
};

struct Routing {
  /// Null for a dense product.
  const Choice* choices = nullptr;
  /// If null, each choice is a tile.
  ExpertTile* tiles = nullptr;
  int* order = nullptr;
};

/// Sorts choices into tiles of at most `tile_rows`, and leaves the other tiles empty.
struct GroupParams {
  Routing routing;
  int choices, experts, tile_rows, tiles;
};

/// The same where each token has a row for each head. Blocks go along x by head.
struct GroupHeadsParams {
  ExpertTile* tiles;
  int* order;
  int tokens, tile_rows;
};

struct Product {
  /// With experts, the panels are the first one's.
  Matrix matrix;
  Rows output;
  const float* bias = nullptr;
  /// The panels from one expert to the next.
  int64_t expert_panels = 0;
};

/// The work is a grid: tiles of tokens along x, and blocks of the rows of all products along y.
struct MultiplyParams {
  std::array<Product, 4> products{};
  Activations input;
  Routing routing;
  int tokens = 0;
  /// Columns are summed in so many segments, whose sums are then added in order.
  int segments = 1;
  /// So many rows of the output come from one row of the input.
  int fan_out = 1;
  /// The most tokens of a tile.
  int tile_rows = 0;
  int tiles = 0;
  int row_blocks = 0;
  RingShape ring;
};

/// Attention is summed in segments of so many positions, whose sums are then merged in order.
constexpr int kSegmentTokens = 512;

/// A token that attends to the positions from `begin` to `end`. Its sums go to one slot, or else to
/// one for each segment.
struct Attender {
  int token, begin, end, first_slot, slots;
  /// Unless they are negative: the slot that has the sums of its earlier positions, and the one
  /// that gets all sums so far, since later positions follow.
  int carry_from = -1;
  int carry_to = -1;
};

/// A block's work: some neighbouring attenders, on positions that they have in the same pages.
struct AttentionTile {
  int first = 0;
  int count = 0;
  int table = 0;
  /// The positions that any of them sees, and those that all see.
  int begin = 0;
  int end = 0;
  int common_begin = 0;
  int common_end = 0;
};

/// For each slot and head: the weighted values, and the largest score with the sum of weights.
struct AttentionSums {
  float* values;
  std::array<float, 2>* statistics;
  /// The floats from one head's values to the next.
  int64_t stride;
};

struct AttentionOutput {
  Rows rows;
  const float* sinks = nullptr;
};

/// Blocks go along x by KV head, along y by tile, and along z by the parts of a large head's
/// values.
struct AttendParams {
  const HalfBits* queries;
  KvPlace kv;
  const Attender* attenders;
  const AttentionTile* tiles;
  AttentionSums sums;
  /// Only whole tiles write results. The sums of split ones are merged afterwards.
  AttentionOutput output;
  int heads, kv_heads;
  /// Of the keys and values in Hopper's ring.
  int64_t stages;
  /// For sparse attention: each token's blocks. A position is then one among those.
  RowsOf<int> chosen;
};

/// Chooses each token's blocks, as `arch::IndexerSpec` says. Blocks take the tokens in turn, and
/// each has a row of `ranks`.
struct ChooseParams {
  static constexpr int kThreads = 128;
  static constexpr int kSharedBytes = 256 + (4 * kThreads);

  Rows queries;
  KvPlace kv;
  const TokenPlace* places;
  RowsOf<uint64_t> ranks;
  RowsOf<int> chosen;
  int tokens, heads, head_size, blocks;
};

/// Of the attention kernel for heads of up to `size` dimensions.
struct AttentionShape {
  /// The narrow kernels take tiles of so many rows. Their warps exchange scores, and they copy one
  /// page while they compute on another.
  static constexpr int kNarrowRows = 16;
  static constexpr int kExchangeBytes = kNarrowRows * kPageTokens * 4;

  int size;

  constexpr int positions() const { return size > 256 ? 32 : kPageTokens; }
  /// The dimensions of the values that one block sums.
  constexpr int values() const { return size > 256 ? size / 2 : size; }
  /// In shared memory. The padding puts the same columns of eight rows into different banks.
  static constexpr int row_bytes(int columns) { return (2 * columns) + 16; }
  constexpr int shared_bytes(int rows) const {
    return ((rows + positions()) * row_bytes(size)) + (positions() * row_bytes(values()));
  }
  constexpr int narrow_shared_bytes() const {
    return kExchangeBytes + shared_bytes(kNarrowRows) + shared_bytes(0);
  }
};

struct MergeParams {
  const Attender* attenders;
  AttentionSums sums;
  AttentionOutput output;
  int heads, head_size;
};

/// Tokens that a recurrence takes in one go.
struct Piece {
  /// If not null, they are an earlier step's, whose operands were saved here. They have no output.
  float* saved = nullptr;
  /// If not null, these pages get the state afterwards.
  const Page* snapshot = nullptr;
  int first = 0;
  int count = 0;
  /// The sequence's own state is updated afterwards.
  int64_t commits = 0;
};

/// One sequence's pieces.
struct RecurrentRun {
  float* state;
  int first_piece, pieces;
};

struct RecurrentOperand {
  Rows rows;
  /// Where it is in a saved row.
  int64_t saved_offset;
};

/// Blocks go along y by run.
struct RecurrentStep {
  const RecurrentRun* runs;
  const Piece* pieces;
  int64_t saved_stride;
  /// Where the operation's floats start in a state, and how many a page holds.
  int64_t offset, page_floats;
};

constexpr int kMaxTaps = 4;

/// A block has a channel for each lane, and its warps take turns with so many tokens each.
struct ConvolveParams {
  static constexpr int kWarpTokens = 16;
  static constexpr int shared_bytes(int warps) {
    return ((warps * kWarpTokens) + kMaxTaps - 1) * kWarpLanes * 4;
  }

  RecurrentStep step;
  RecurrentOperand signal;
  const float* weights;
  int channels, taps;
};

/// A head's state goes column by column, and a block has some of its columns.
struct LinearAttentionParams {
  static constexpr int kMaxKeySize = 128;
  static constexpr int kColumns = 16;
  static constexpr int kColumnLanes = 8;
  /// Operands come through shared memory, in batches of so many tokens.
  static constexpr int kBatch = 16;
  static constexpr int kTokenFloats = (2 * kMaxKeySize) + kColumns + 8;
  static constexpr int kSharedBytes = 2 * kBatch * kTokenFloats * 4;

  RecurrentStep step;
  RecurrentOperand queries, keys, values, decays, strengths;
  Rows output;
  int key_heads, key_run, key_size, value_size;
};

/// Zeroes a page but for the first `tokens` of its first `parts`, each a head's keys or values, and
/// of the index keys if those follow.
struct TrimParams {
  Page page;
  int bytes, parts, head_size, tokens;
  int64_t has_index;
};

struct TokenValue {
  int token;
  float value;
};

template <class Item>
struct List {
  const Item* items = nullptr;
  int64_t count = 0;
};

/// A `Draw`. No token is twice in one list.
struct DrawParams {
  float* logits = nullptr;
  List<TokenValue> biases, penalties;
  List<int> banned;
  List<uint32_t> mask;
  uint64_t random_bits = 0;
  float repetition_penalty = 1, temperature = 1, top_p = 1, min_p = 0;
  int top_k = 0;
  /// Each of these is negative if it is not set.
  int forced = -1, top_logprobs = -1;

  /// The result, whose token is negative if there is none. `top` is in no order. Their values are
  /// logits, which are log-probabilities plus `normalizer`.
  float normalizer = 0;
  int64_t top_count = 0;
  TokenValue chosen{-1, 0};
  TokenValue* top = nullptr;
};

/// A block for each draw, which has a row of each kind of working memory.
struct SampleParams {
  static constexpr int kBuckets = 1024;
  static constexpr int kSharedBytes = (12 * kBuckets) + 512;

  DrawParams* draws;
  RowsOf<uint64_t> candidates;
  Rows originals;
  int vocabulary;
  float negligible;
};

}  // namespace reprise::cuda

#pragma clang diagnostic pop
