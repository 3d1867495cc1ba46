"""run_rnnoise.py IN OUT: RNNoise on a 48 kHz mono file. pyrnnoise 0.4.5's own command fails at start."""

import sys

import soundfile
from pyrnnoise import rnnoise

state = rnnoise.create()
with soundfile.SoundFile(sys.argv[2], "w", 48000, 1) as output:
    for frame in soundfile.blocks(sys.argv[1], rnnoise.FRAME_SIZE, dtype="int16"):
        output.write(rnnoise.process_mono_frame(state, frame)[0])
