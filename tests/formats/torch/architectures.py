"""Small modules with random weights, of the architectures in transformers and timm, each with two examples."""

import inspect
import re
from contextlib import suppress

import torch
import transformers

from tests.formats.torch.comparing import ids, normal, outputs_of

_SMALL = {
    "vocab_size|.*_vocab_size": 120,
    "hidden_size|d_model|n_embd|dim|emb_dim|embed_dim|embedding_size|word_embed_proj_dim|attention_hidden_size": 32,
    "lru_width|pooler_hidden_size|embedding_dim": 32,
    ".*intermediate_size(_mlp)?|.*ffn_dim|d_ff|dff|d_inner|hidden_dim|ffn_hidden_size|mlp_dim": 64,
    "num_(hidden_|decoder_|encoder_)?layers|n_layers?|(en|de)coder_layers|num_blocks": 2,
    "(num_|n_)(attention_)?heads?|(en|de)coder_attention_heads": 4,
    "num_key_value_heads|num_kv_heads": 2,
    "head_dim|d_kv|d_head|kv_channels": 8,
    "rotary_dim": 4,
    "(num|n)_(local_|routed_)?experts": 4,
    "num_experts_per_tok|moe_topk": 2,
    "n_group|topk_group": 1,
    "max_position_embeddings|n_positions": 64,
    "state_size|mamba_d_state": 4,
    "image_size": 64,
    ".*_token_id|.*_index": 1,
}
_RATES = ".*(dropout|pdrop|layerdrop|drop_path|drop_connect).*|mask_(time|feature)_prob"
_MOST_PARAMETERS = 30e6
_BY_SIZE = "test_ zepto atto femto pico nano xxs xxt _xs micro mini 025 035 050 tiny b0"
_BY_SIZE += " _t[_0-9]|_t$ small _s[_0-9]|_s$ 18 26 50"


def _small_config(kind):
    usual, settings = transformers.AutoConfig.for_model(kind), {}
    for name, value in usual.to_dict().items():
        small = next((size for pattern, size in _SMALL.items() if re.fullmatch(pattern, name)), None)
        if small and type(value) is int and (value > small or "heads" in name):
            settings[name] = 4 if "value_heads" in name and value == getattr(usual, "num_attention_heads", 0) else small
        elif re.fullmatch(_RATES, name) and type(value) is float:
            settings[name] = 0.0
        elif re.fullmatch("pos_embed_(shift|jitter|rescale)", name):
            settings[name] = None
    return type(usual)(**settings)


def _require_small(make):
    with torch.device("meta"):
        if sum(x.numel() for x in make().parameters()) > _MOST_PARAMETERS:
            raise ValueError("It stays too large.")


def _examples(module, rows, steps, seed):
    takes, config = inspect.signature(module.forward).parameters, module.config
    if module.main_input_name == "pixel_values":
        size = config.image_size if isinstance(getattr(config, "image_size", None), int) else 64
        return {"pixel_values": normal(rows, getattr(config, "num_channels", 3), size, size, seed=seed)}
    if module.main_input_name == "input_values":
        return {"input_values": normal(rows, 100 * steps, seed=seed)}
    example = {"input_ids": ids(rows, steps, seed=seed) + 3}
    if "attention_mask" in takes:
        example["attention_mask"] = (torch.arange(steps) < steps - 2 * torch.arange(rows)[:, None]).long()
    if config.is_encoder_decoder:
        example["decoder_input_ids"] = ids(rows, steps - 3, seed=seed + 2) + 3
    return example


def from_transformers(kind, auto=transformers.AutoModel):
    """It raises where the architecture has parts, inputs or sizes that this recipe does not know."""
    torch.manual_seed(0)
    config = _small_config(kind)
    _require_small(lambda: auto.from_config(config))
    module = auto.from_config(config).float().eval()
    examples = _examples(module, 2, 10, 0), _examples(module, 3, 13, 1)
    with torch.no_grad():
        assert all(outputs_of(module, each) for each in examples)
    return module, *examples


def from_timm(family):
    """The member of the family whose name says that it is the smallest, on pictures of 96 pixels if it takes those."""
    import timm

    torch.manual_seed(0)
    names, words = timm.list_models(module=family), _BY_SIZE.split()
    name = min(names, key=lambda name: next((place for place, word in enumerate(words) if re.search(word, name)), 99))
    _require_small(lambda: timm.create_model(name, num_classes=10))
    module = timm.create_model(name, num_classes=10).eval()
    module.name = name
    for part in module.modules():
        for rate in {"drop_prob", "drop_rate"} & vars(part).keys() | (
            {"p"} if isinstance(part, torch.nn.Dropout) else set()
        ):
            setattr(part, rate, 0.0)
    usual = module.pretrained_cfg["input_size"][-1]
    for first, second in ((96, 64), (usual, usual)):
        with suppress(Exception), torch.no_grad():
            examples = normal(2, 3, first, first), normal(3, 3, second, second, seed=1)
            assert all(outputs_of(module, each) for each in examples)
            return module, *examples
    raise ValueError("It takes no plain pictures.")
