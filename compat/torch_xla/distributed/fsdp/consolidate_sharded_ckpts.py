"""Joins the checkpoints that the ranks of a sharded model saved into one for the plain model."""

import argparse

from torch_xla.distributed.fsdp.state_dict_utils import consolidate_sharded_model_checkpoints


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ckpt_prefix", required=True, help="how the files' paths start")
    parser.add_argument("--ckpt_suffix", default="*.pth", help="a pattern for the rest (*.pth)")
    parser.add_argument("--save_path", default="", help="the result (PREFIX_consolidated.pth)")
    try:
        _, path = consolidate_sharded_model_checkpoints(**vars(parser.parse_args()))
    except (OSError, ValueError) as error:
        parser.error(str(error))
    print(f"saved {path}")


if __name__ == "__main__":
    main()
