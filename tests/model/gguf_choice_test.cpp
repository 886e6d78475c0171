#include "model/gguf_choice.h"

#include <gmock/gmock.h>

#include "base/error.h"

namespace reprise {
namespace {

std::string chosen(const std::vector<std::string>& files, const std::string& quant = "",
                   Listing listing = Listing::kComplete) {
  try {
    return choose_gguf("owner/repo", files, listing, quant).value_or("safetensors");
  } catch (const Error&) {
    return "refused";
  }
}

TEST(GgufChoice, NoSidecarIsTakenForTheModel) {
  for (const char* sidecar :
       {"eagle3-m-Q8_0.gguf", "MTP/m-Q8_0-MTP.gguf", "mtp-m-Q8_0.gguf", "m-MTP-Q8_0.gguf",
        "dflash-m-Q8_0.gguf", "m-DFlash-Q8_0.gguf", "dspark-m-Q8_0.gguf", "draft/m-Q8_0.gguf",
        "mmproj-m-Q8_0.gguf", "m.mmproj-Q8_0.gguf", "imatrix_m.gguf", "m-Q8_0.imatrix.gguf"}) {
    EXPECT_EQ(chosen({sidecar, "m-MXFP4.gguf"}), "m-MXFP4.gguf") << sidecar;
    EXPECT_EQ(chosen({sidecar, "m-Q8_0.gguf"}), "m-Q8_0.gguf") << sidecar;
    EXPECT_EQ(chosen({sidecar, "m-MXFP4.gguf"}, "Q8_0"), "refused") << sidecar;
    EXPECT_EQ(chosen({sidecar, "model.safetensors"}, "Q8_0"), "safetensors") << sidecar;
    EXPECT_EQ(chosen({sidecar}, "Q8_0", Listing::kPartial), "refused") << sidecar;
  }
  EXPECT_EQ(chosen({"eagle3-m-Q8_0.gguf"}), "refused");
}

TEST(GgufChoice, AModelWithASidecarsWordInItsNameCanBeServed) {
  EXPECT_EQ(chosen({"m-MTP-Q4_0.gguf", "m-MTP-Q8_0.gguf", "mmproj-F16.gguf"}), "m-MTP-Q8_0.gguf");
  EXPECT_EQ(chosen({"Eagle-7B-Q8_0.gguf"}), "Eagle-7B-Q8_0.gguf");
  EXPECT_EQ(chosen({"smtp-Q8_0.gguf", "m-Q4_0.gguf"}), "smtp-Q8_0.gguf");
  EXPECT_EQ(chosen({"m-F16.gguf", "m-Q4_K_M-imatrix.gguf"}, "q4_k_m-imatrix"),
            "m-Q4_K_M-imatrix.gguf");
}

TEST(GgufChoice, APartialListingServesOnlyWhatAWholeOneWould) {
  for (const char* file : {"m-IQ1_S.gguf", "m-Q4_0.gguf"}) {
    EXPECT_EQ(chosen({file}, "", Listing::kPartial), "refused");
    EXPECT_EQ(chosen({file, "model.safetensors"}, "", Listing::kPartial), "refused");
    EXPECT_EQ(chosen({file, "m-Q8_0.gguf"}, "", Listing::kPartial), "m-Q8_0.gguf");
  }
  EXPECT_EQ(chosen({"m-IQ1_S.gguf"}, "iq1_s", Listing::kPartial), "m-IQ1_S.gguf");
  EXPECT_EQ(chosen({"model.safetensors"}, "", Listing::kPartial), "safetensors");
}

TEST(GgufChoice, AVisionTowerIsTakenOnlyIfItIsTheModelsOwn) {
  const auto tower = [](const std::vector<std::string>& files) {
    return choose_projector(files.front(), files).value_or("none");
  };
  EXPECT_EQ(tower({"Qwen3.5-9B-UD-Q4_K_XL.gguf", "BF16/Qwen3.5-9B-BF16-00001-of-00002.gguf",
                   "mmproj-BF16.gguf", "mmproj-F16.gguf", "imatrix_unsloth.gguf"}),
            "mmproj-F16.gguf");
  EXPECT_EQ(tower({"gemma-3-4b-it-q4_0.gguf", "mmproj-model-f16.gguf"}), "mmproj-model-f16.gguf");
  EXPECT_EQ(
      tower({"a-9B.Q8_0.gguf", "b-9B.Q8_0.gguf", "a-9B.mmproj-f16.gguf", "mmproj-b-9B-f16.gguf"}),
      "a-9B.mmproj-f16.gguf");
  EXPECT_EQ(tower({"a-Q8_0.gguf", "b-Q8_0.gguf", "mmproj-F16.gguf"}), "none");
  EXPECT_EQ(tower({"a-Q8_0.gguf", "mmproj-b-F16.gguf"}), "none");
}

}  // namespace
}  // namespace reprise
