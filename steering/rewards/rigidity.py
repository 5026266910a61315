"""The Rigidity reward: can one rigid scene and a moving camera explain the clip?"""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from torch import Tensor

from ...reconstruction.parallax import fit_span, quantile
from ...reconstruction.progress import Progress, silent
from ...reconstruction.spans import follow_spans
from .score import Score


@dataclass(frozen=True)
class Rigidity:
    camera: Literal["moving", "still"] = "moving"

    def __call__(self, frames: Tensor, progress: Progress = silent) -> Score:
        values, parallaxes = [], []
        for span in follow_spans(frames, progress):
            parallax, error = 0.0, 3.0
            if len(span.trust) >= 16:
                fit = fit_span(span)
                parallax = quantile(fit.parallax, span.trust) / (span.end - span.start)
                error = quantile(np.hypot(fit.error, fit.epi), span.trust)
            values.append(np.log((parallax * (self.camera == "moving") + 0.1) / (error + 0.05)))
            parallaxes.append(parallax)
        return Score(float(np.mean(values)), "ok" if np.mean(parallaxes) > 2 else "no_parallax")
