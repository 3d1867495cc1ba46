"""Draw docs/before-after.png, from the repository's root."""

import soundfile
from matplotlib.figure import Figure

from tfr_cli import Enhancer

noisy, rate = soundfile.read("examples/noisy.wav")
figure = Figure(figsize=(9, 2.6), layout="constrained")
panels = figure.subplots(1, 2, sharey=True)
for axes, (title, audio) in zip(
    panels, {"Before": noisy, "After": Enhancer().enhance(noisy, rate)}.items(), strict=True
):
    axes.specgram(audio, NFFT=1024, noverlap=768, Fs=rate, vmin=-115, vmax=-50, cmap="magma")
    axes.set(title=title, xlabel="Seconds", ylim=(0, 12000), yticks=[0, 4000, 8000, 12000])
panels[0].set_ylabel("Hz")
figure.savefig("docs/before-after.png", dpi=90)
