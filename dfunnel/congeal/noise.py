"""Measure an image's noise, and smooth it away for the search."""

import cv2
import numpy as np

from dfunnel.congeal.quality import MAD_TO_SIGMA
from dfunnel.geometry.downsample import downsample
from dfunnel.geometry.working_image import WorkingImage
from dfunnel.rows import Array

PATCH = 128  # pixels a side, in the middle of an image, that its noise is measured on
NOISE_LEFT = 0.22  # of the picture's own standard deviation: descriptors bear this much
MIN_BLUR, MAX_BLUR = 0.6, 4.0  # pixels: resampling blurs about as much as the first, and the second leaves little
_LAPLACIAN = np.outer([1, -2, 1], [1, -2, 1]) / 6  # Immerkær's: white noise passes at its own size, and edges hardly


def blur_for(pixels: Array) -> float:
    """The Gaussian's sigma, in pixels, that leaves little enough noise; 0 for a clean image."""
    top, left = (max(0, length - PATCH) // 2 for length in pixels.shape[:2])
    detail = cv2.filter2D(pixels[top : top + PATCH, left : left + PATCH], cv2.CV_32F, _LAPLACIAN)
    noise = float(np.median(np.abs(detail[1:-1:2, 1:-1:2]))) * MAD_TO_SIGMA
    coarse = downsample(pixels, 4, pad=True)[0]  # in which the noise is a quarter
    signal = np.sqrt(max(float(coarse.var()) - (noise / 4) ** 2, 1e-6))
    sigma = noise / (NOISE_LEFT * signal) / (2 * np.sqrt(np.pi))  # a Gaussian divides white noise by 2 √π σ
    return min(float(sigma), MAX_BLUR) if sigma > MIN_BLUR else 0.0


def denoised(image: WorkingImage) -> WorkingImage:
    sigma = blur_for(image.pixels)
    return image.with_pixels(cv2.GaussianBlur(image.pixels, (0, 0), sigma)) if sigma else image
