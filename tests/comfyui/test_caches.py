"""Step caches skip for each particle what they would skip if it ran alone."""

import pytest
import torch

from comfyui_steerx.reconstruction.progress import silent


def with_teacache(model):
    """Keeps its state as TeaCache does: on the network, in dicts that it changes in place, and reset at step 0."""
    model = model.clone()
    network = model.model.diffusion_model

    def every_other_step(forward, call):
        if call["timestep"][0] == call["c"]["transformer_options"]["sample_sigmas"][0]:
            vars(network).pop("teacache_state", None)
        state = vars(network).setdefault("teacache_state", {0: {"calls": 0}})[0]
        state["calls"] += 1
        if state["calls"] % 2:
            state["previous_residual"] = forward(call["input"], call["timestep"], **call["c"]) - call["input"]
        return call["input"] + state["previous_residual"]

    model.set_model_unet_function_wrapper(every_other_step)
    return model


@pytest.fixture(params=["EasyCache", "LazyCache", "TeaCache"])
def cached(request, core, tiny_model):
    if request.param == "TeaCache":
        return with_teacache(tiny_model)
    return getattr(core, f"{request.param}Node").execute(tiny_model, 1.0, 0.0, 1.0, False)[0]


@pytest.fixture
def host(core, cached, stock_inputs, guider_host):
    return guider_host(
        "euler", guider=core.CFGGuider.execute(cached, stock_inputs["positive"], stock_inputs["negative"], 2.0)[0]
    )


def test_particles_that_take_turns_are_each_the_stock_run(cached, host, stock):
    particles = [host.start(seed) for seed in (5, 6)]
    for step in range(10):
        particles = [host.advance(particle, step, silent) for particle in particles]
    for seed, particle in zip((5, 6), particles, strict=True):
        assert torch.equal(particle.output, stock(model=cached, seed=seed))
        assert not torch.allclose(particle.output, stock(seed=seed))  # so steps were skipped


def test_a_fork_starts_with_an_empty_cache(cached, host, stock, guider_host):
    parent = host.advance(host.start(5), 4, silent)
    stock(model=cached, steps=3)  # leaves its state behind
    uncached = guider_host("euler")
    ours, theirs = (each.advance(each.fork(parent, 8, renoise=True), 5, silent).output for each in (host, uncached))
    assert torch.equal(ours, theirs)


def test_a_particle_can_go_on_twice_from_one_pause(host):
    parent = host.advance(host.start(5), 4, silent)
    assert torch.equal(host.advance(parent, 9, silent).output, host.advance(parent, 9, silent).output)
