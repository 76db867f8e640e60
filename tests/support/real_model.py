"""A small real model behind llama.cpp's server. Both are fetched once, into the programs' cache."""

import contextlib
import json
import os

import gguf
import numpy as np

from rollout_sandbox.fetching.cache import cached
from rollout_sandbox.fetching.conda_environment import CondaEnvironment
from rollout_sandbox.fetching.downloads import download
from rollout_sandbox.loopback import Port
from rollout_sandbox.processes import Process
from rollout_sandbox.programs import Programs, locate

MODEL = "SmolLM2-135M-Instruct"
_FILES = ("config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors")


class _CpuBuild(CondaEnvironment):
    key = "llama.cpp-9222-cpu"


_LLAMA = Programs(("llama-server",), _CpuBuild("llama.cpp", "9222 cpu*"), None)


@contextlib.contextmanager
def serving(directory, api_key):
    """Yields the URL."""
    (program,) = locate(_LLAMA)
    weights = cached(f"{MODEL}-q8", _fetch) / "model.gguf"
    port = Port()
    options = f"--host 127.0.0.1 --port {port.number} --api-key {api_key} --offline"
    small = "--threads 1 --parallel 1 --ctx-size 640"
    argv = [program, "--model", weights, *options.split(), *small.split()]
    server = Process("llama-server", argv, directory / "llama.log", {"HOME": str(directory)})
    server.start()
    try:
        server.wait_until(lambda: port.serves("/health"))
        yield f"http://{port.address}/v1"
    finally:
        server.stop()


def _fetch(scratch):
    hub = os.environ.get("HF_ENDPOINT", "https://huggingface.co")
    for name in _FILES:
        download(f"{hub}/HuggingFaceTB/{MODEL}/resolve/main/{name}", scratch / name, name, None)
    _convert(scratch, scratch / "model.gguf")
    return [scratch / "model.gguf"]


def _convert(folder, target):
    """conda-forge's llama.cpp has no converter, and the upstream one needs PyTorch."""
    config = json.loads((folder / "config.json").read_bytes())
    writer = gguf.GGUFWriter(target, "llama")
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    _add_vocabulary(writer, folder)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    head_size = config["hidden_size"] // config["num_attention_heads"]
    eight_bits = gguf.GGMLQuantizationType.Q8_0
    for name, values in _tensors(folder / "model.safetensors"):
        if "q_proj" in name or "k_proj" in name:
            # llama.cpp rotates neighbouring rows, where these weights pair a head's two halves.
            halves = values.reshape(-1, 2, head_size // 2, values.shape[1])
            values = halves.transpose(0, 2, 1, 3).reshape(values.shape)
        name = names.get_name(name, try_suffixes=(".weight",))
        if values.ndim == 1:
            writer.add_tensor(name, values)
        else:
            writer.add_tensor(name, gguf.quantize(values, eight_bits), raw_dtype=eight_bits)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _add_vocabulary(writer, folder):
    tokenizer = json.loads((folder / "tokenizer.json").read_bytes())
    numbers = tokenizer["model"]["vocab"]
    tokens = sorted(numbers, key=numbers.get)
    special = {token["content"] for token in tokenizer["added_tokens"]}
    kinds = gguf.TokenType
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([kinds.CONTROL if each in special else kinds.NORMAL for each in tokens])
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(writer)


def _tensors(path):
    """A safetensors file of bfloat16, which is the upper half of a float32."""
    data = np.memmap(path, mode="r")
    start = 8 + int.from_bytes(data[:8].tobytes(), "little")
    for name, entry in json.loads(data[8:start].tobytes()).items():
        if name != "__metadata__":
            assert entry["dtype"] == "BF16"
            first, last = (start + offset for offset in entry["data_offsets"])
            halves = np.asarray(data[first:last]).view(np.uint16)
            yield name, (halves.astype(np.uint32) << 16).view(np.float32).reshape(entry["shape"])
