"""Stand-ins for the guider, as a sampler sees it: one that records and replays the model, and one that skips it."""

from dataclasses import dataclass
from typing import Any

from torch import Tensor

HOOKS = "sampler_post_cfg_function"


@dataclass(frozen=True)
class Recording:
    """One model call, on the CPU."""

    denoised: Tensor
    unguided: Tensor | None  # the prediction without the prompt, which cfg++ samplers take through a hook


class Proxy:
    def __init__(self, guider: Any, extra_args: dict[str, Any]) -> None:
        self.guider = guider
        self.model_hooks = len(extra_args["model_options"].get(HOOKS, []))

    def __getattr__(self, name: str) -> Any:
        return getattr(self.guider, name)

    def sampler_hooks(self, model_options: dict[str, Any]) -> list[Any]:
        """The hooks that the sampler added. The model's own have already had their effect on a recording."""
        return model_options.get(HOOKS, [])[self.model_hooks :]

    def play(self, recording: Recording, x: Tensor, sigma: Tensor, model_options: dict[str, Any]) -> Tensor:
        denoised = recording.denoised.to(x.device, copy=True)
        unguided = None if recording.unguided is None else recording.unguided.to(x.device, copy=True)
        for hook in self.sampler_hooks(model_options):
            hook({"denoised": denoised, "uncond_denoised": unguided, "input": x, "sigma": sigma})
        return denoised


class Taped(Proxy):
    """Serves the tape while it lasts. Then it calls the guider, and adds to the tape if `record` is set."""

    def __init__(self, guider: Any, extra_args: dict[str, Any], tape: list[Recording], record: bool) -> None:
        super().__init__(guider, extra_args)
        self.tape, self.record = tape, record
        self.calls = 0
        self.sigma = 0.0  # of the latest call
        self.seen: tuple[Tensor, Tensor] | None = None  # the input and the prediction of the guider's latest call

    def __call__(self, x: Tensor, sigma: Tensor, model_options: dict[str, Any], **options: Any) -> Tensor:
        self.calls, self.sigma = self.calls + 1, float(sigma.flatten()[0])
        if self.calls <= len(self.tape):
            return self.play(self.tape[self.calls - 1], x, sigma, model_options)
        unguided = None

        def listen(arguments: dict[str, Any]) -> Tensor:
            nonlocal unguided
            unguided = arguments["uncond_denoised"].to("cpu", copy=True)
            return arguments["denoised"]

        if self.record and self.sampler_hooks(model_options):
            model_options = model_options | {HOOKS: [*model_options[HOOKS], listen]}
        denoised = self.guider(x, sigma, model_options=model_options, **options)
        self.seen = x, denoised
        if self.record:
            self.tape.append(Recording(denoised.to("cpu", copy=True), unguided))
        return denoised


class Echo(Proxy):
    """Predicts half of its input, and notes the sum of each."""

    def __init__(self, guider: Any, extra_args: dict[str, Any]) -> None:
        super().__init__(guider, extra_args)
        self.trace: list[Tensor] = []

    def __call__(self, x: Tensor, sigma: Tensor, model_options: dict[str, Any], **options: Any) -> Tensor:
        self.trace.append(x.cpu().sum())
        return self.play(Recording(x / 2, x / 2), x, sigma, model_options)
