"""The sizes of toy networks. ComfyUI's process takes a copy of this file, so it imports nothing."""

_SIZES = {"width": 16, "feed_forward": 16, "latent": 4, "speaker_width": 4, "blocks": 1, "layers": 1}
_SIZES |= {"posterior_layers": 2, "periods": (2, 3), "period_channels": (4, 8), "scale_channels": (4, 8, 8)}


def shrunk_model(config, sizes=_SIZES):
    """A plan's `model` with these sizes wherever they occur."""
    if not isinstance(config, dict):
        return config
    config = {
        key: value if key == "inputs" else sizes.get(key, shrunk_model(value, sizes)) for key, value in config.items()
    }
    if "decoder" in config:
        config["decoder"] |= {"channels": 16} if "channels" in config["decoder"] else {"content_width": 8}
    return config
