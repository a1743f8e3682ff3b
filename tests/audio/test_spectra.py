import numpy as np
from PIL import Image

from menura.audio.sound import Sound
from menura.audio.spectra import spectrogram_png


def test_a_rising_tone_rises_in_the_picture(tmp_path):
    time = np.arange(16_000) / 16_000
    (tmp_path / "a.png").write_bytes(spectrogram_png(Sound(np.sin(15_000 * time**2)[None].astype("f"), 16_000)))
    rows = np.asarray(Image.open(tmp_path / "a.png").convert("L")).argmax(0)
    assert rows[10] > rows[50] > rows[90]
