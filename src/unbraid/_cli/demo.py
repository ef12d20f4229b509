"""``unbraid demo``."""

from pathlib import Path
from typing import Annotated

from unbraid._cli.flags import OUTPUTS, define_flag
from unbraid._cli.terminal import print_blocks
lazy from unbraid._cli import demo_examples


def run_demo(
    *,
    output: Annotated[Path, define_flag("DIRECTORY", OUTPUTS, alias="-o")] = Path("unbraid-demo"),
    seed: Annotated[int, define_flag("N")] = 0,
) -> None:
    """Run two worked examples and draw their figures.

    The first draws groups of four tangled curves, learns their model from some
    and recovers the parameters of the rest. The second finds one species among
    real penguins, with no labels.

    Example:
      unbraid demo

    Parameters
    ----------
    output
        The directory for the data, results and figures. The default is unbraid-demo.
    seed
        Of the simulated data. The default is 0.
    """
    demo_examples.prepare_directory(output)
    print_blocks(demo_examples.run_contest(output, seed))
    print()
    print_blocks(demo_examples.run_penguins(output))
