"""The class of each pass by its name, found without the table that the commands use."""

from xhlo.frontend.shapes import RefineShapesPass
from xhlo.passes.simplify.cse import CsePass
from xhlo.passes.simplify.dce import DcePass
from xhlo.pipelines import pipeline

PASSES = {
    each.name: type(each)
    for each in (*pipeline("cpu"), *pipeline("cuda"), CsePass(), DcePass(), RefineShapesPass())
}
