"""Train the Rooms VAE, then its transformer, then pack the two as a diffusers folder."""

import argparse
from pathlib import Path

import torch

from .fit import by_clock, by_steps
from .pack import pack
from .train_transformer import train_transformer
from .train_vae import train_vae


def parser() -> argparse.ArgumentParser:
    command = argparse.ArgumentParser(prog=f"python -m {__package__}", description=__doc__)
    stages = command.add_subparsers(dest="stage", required=True)
    for name, train, clips, batch in (("vae", train_vae, 16_000, 32), ("transformer", train_transformer, 75_248, 16)):
        stage = stages.add_parser(name, help=f"train the {name}")
        stage.set_defaults(train=train)
        stage.add_argument("trained", type=Path, help="the folder of the trained weights")
        length = stage.add_mutually_exclusive_group(required=True)
        length.add_argument("--seconds", type=float, help="train for this long")
        length.add_argument("--steps", type=int, help="train for this many steps")
        stage.add_argument("--clips", type=int, default=clips, help="how many to trace and hold in memory")
        stage.add_argument("--batch", type=int, default=batch)
        stage.add_argument("--seed", type=int, default=0)
        stage.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    stage = stages.add_parser("pack", help="write the diffusers folder")
    stage.add_argument("trained", type=Path, help="the folder of the trained weights")
    stage.add_argument("model", type=Path, help="the folder to write")
    return command


def main() -> None:
    args = parser().parse_args()
    if args.stage == "pack":
        pack(args.trained, args.model)
        return
    args.trained.mkdir(parents=True, exist_ok=True)
    schedule = by_clock(args.seconds) if args.steps is None else by_steps(args.steps)
    torch.backends.cudnn.benchmark = True
    with torch._dynamo.config.patch(recompile_limit=256, accumulated_recompile_limit=256):  # a kernel for each shape
        args.train(args.trained, schedule, args.clips, args.batch, torch.Generator(args.device).manual_seed(args.seed))


if __name__ == "__main__":
    main()
