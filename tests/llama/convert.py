"""Usage: convert.py FILE [SIZE]. Downloads HuggingFaceTB's SmolLM2-SIZE-Instruct (Apache-2.0), and writes it as GGUF."""

import json
import sys
from pathlib import Path

import gguf
import numpy as np
from huggingface_hub import hf_hub_download

SIZE = sys.argv[2] if len(sys.argv) > 2 else "135M"


def fetch(name):
    return Path(hf_hub_download(f"HuggingFaceTB/SmolLM2-{SIZE}-Instruct", name))


def tensors():
    data = fetch("model.safetensors").read_bytes()
    start = 8 + int.from_bytes(data[:8], "little")
    for name, entry in json.loads(data[8:start]).items():
        if name != "__metadata__":
            assert entry["dtype"] == "BF16"
            begin, end = entry["data_offsets"]
            halves = np.frombuffer(data[start + begin : start + end], np.uint16)
            yield name, (halves.astype(np.uint32) << 16).view(np.float32).reshape(entry["shape"])


config = json.loads(fetch("config.json").read_text())
tokenizer = json.loads(fetch("tokenizer.json").read_text())
vocabulary, special = tokenizer["model"]["vocab"], {token["id"] for token in tokenizer["added_tokens"]}
heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}

partial = Path(sys.argv[1]).with_suffix(".partial")
writer = gguf.GGUFWriter(partial, "llama")
writer.add_block_count(config["num_hidden_layers"])
writer.add_context_length(config["max_position_embeddings"])
writer.add_embedding_length(config["hidden_size"])
writer.add_feed_forward_length(config["intermediate_size"])
writer.add_head_count(heads["q_proj"])
writer.add_head_count_kv(heads["k_proj"])
writer.add_rope_freq_base(config["rope_theta"])
writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
writer.add_tokenizer_model("gpt2")
writer.add_tokenizer_pre("smollm")
writer.add_token_list(sorted(vocabulary, key=vocabulary.get))
writer.add_token_types(
    [gguf.TokenType.CONTROL if n in special else gguf.TokenType.NORMAL for n in range(len(vocabulary))]
)
writer.add_token_merges(
    [merge if isinstance(merge, str) else " ".join(merge) for merge in tokenizer["model"]["merges"]]
)
writer.add_bos_token_id(config["bos_token_id"])
writer.add_eos_token_id(config["eos_token_id"])
writer.add_add_bos_token(False)

names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
for name, weights in tensors():
    # llama.cpp rotates neighbouring pairs, where the original rotates the two halves of a head.
    if count := heads.get(name.split(".")[-2]):
        weights = weights.reshape(count, 2, -1, weights.shape[1]).swapaxes(1, 2).reshape(weights.shape)
    writer.add_tensor(names.get_name(name, [".weight"]), weights.astype(np.float16) if weights.ndim == 2 else weights)
writer.write_header_to_file()
writer.write_kv_data_to_file()
writer.write_tensors_to_file()
writer.close()
partial.rename(sys.argv[1])
