"""Convert a frame from NV12, as cameras and video decoders give it, to RGB."""

import numpy as np
from common import options, photograph, pipelines, save

BT601 = np.array([[65.481, 128.553, 24.966], [-37.797, -74.203, 112.0], [112.0, -93.786, -18.214]]) / 255

chosen = options(__doc__, "nv12_to_rgb.png")
original = photograph()[:, :450]  # NV12 has even sizes
yuv = original @ BT601.T + (16, 128, 128)
luma = yuv[..., 0].round().astype(np.uint8)
chroma = yuv[..., 1:].reshape(150, 2, 225, 2, 2).mean(axis=(1, 3)).round().astype(np.uint8)

rgb = pipelines(chosen.target).nv12_to_rgb(luma, chroma)

print(f"Mean difference from the original: {np.abs(rgb - original.astype(int)).mean():.2f} levels")
save(rgb, chosen.output)
