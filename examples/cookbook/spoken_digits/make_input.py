"""Makes recordings/DIGIT_SPEAKER_TAKE.wav, named as in the Free Spoken Digit Dataset."""

from pathlib import Path

import numpy as np
import soundfile

RATE = 8000
random = np.random.default_rng(0)
Path("recordings").mkdir()
for digit, speaker, take in np.ndindex(3, 6, 2):
    seconds = np.arange(random.integers(400, 1200)) / RATE
    tone = 0.5 * np.sin(2 * np.pi * (200 + 100 * digit + 5 * speaker + take) * seconds)
    soundfile.write(f"recordings/{digit}_speaker{speaker}_{take}.wav", tone, RATE, "PCM_16")
