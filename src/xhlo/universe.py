"""What xDSL finds through its entry point: our dialects and passes, for `xdsl-opt` and others."""

from functools import partial

from xdsl.universe import Universe

from xhlo.dialects import DIALECTS
from xhlo.driver.pass_names import HOMES, pass_class

UNIVERSE = Universe(
    all_dialects=DIALECTS, all_passes={name: partial(pass_class, name) for name in HOMES}
)
